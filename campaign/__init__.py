"""The seeded fault campaign. scripts/campaign runs it; docs/reliability.md describes it."""

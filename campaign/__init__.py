"""The seeded fault campaign. scripts/campaign runs it; docs/contributors/reliability.md describes it."""

"""The seeded fault campaign, which scripts/campaign runs. See docs/contributors/reliability.md."""

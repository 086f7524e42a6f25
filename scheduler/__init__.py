"""The daemon. Private: see docs/architecture.md."""

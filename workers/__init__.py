"""What runs inside a worker process. Private: see docs/architecture.md."""

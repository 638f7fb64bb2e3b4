"""The engine. `run` has a run's steps in order, and docs/architecture.md follows a file through."""

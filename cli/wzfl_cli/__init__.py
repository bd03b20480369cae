"""The `wzfl` command."""

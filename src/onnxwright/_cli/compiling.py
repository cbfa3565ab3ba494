"""The command that builds a library."""

"""The commands that look at a model."""

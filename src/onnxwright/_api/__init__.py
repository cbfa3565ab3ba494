"""The public functions. None changes its argument or prints anything."""

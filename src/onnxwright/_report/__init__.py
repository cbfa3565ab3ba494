"""A result as a page. Nothing is imported here, as the command line needs `text` to start fast."""

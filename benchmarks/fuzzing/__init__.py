"""Seeded makers of damaged input. Each writes its files and returns the calls that read them."""

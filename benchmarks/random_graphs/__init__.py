"""Seeded random graphs, aimed at the rules' patterns and their near misses."""

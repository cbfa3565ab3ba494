"""Compile a model to a shared library, and load one. Loading imports nothing heavy."""

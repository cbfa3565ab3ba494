"""Hugging Face models as graphs to export. Only this package imports transformers."""

"""Importing a family registers its translations of ATen operators."""

from onnxwright._export.aten import arithmetic, indexing, masks, numbers, slicing, views

__all__ = ["arithmetic", "indexing", "masks", "numbers", "slicing", "views"]

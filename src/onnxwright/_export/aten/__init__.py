"""Importing a family registers its translations of ATen operators."""

from onnxwright._export.aten import (
    activations,
    arithmetic,
    creation,
    functions,
    indexing,
    joins,
    logic,
    masks,
    numbers,
    positions,
    products,
    reductions,
    slicing,
    views,
)

__all__ = [
    "activations",
    "arithmetic",
    "creation",
    "functions",
    "indexing",
    "joins",
    "logic",
    "masks",
    "numbers",
    "positions",
    "products",
    "reductions",
    "slicing",
    "views",
]

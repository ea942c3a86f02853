"""Arithmetic on four runs of memory at a time: four rows of X, or four columns.

A quad is a tuple of four flat offsets. Sharing each load of the other operand four ways is what
lets a core keep up with memory. That operand is padded to whole vectors.
"""

import numpy as np

from fastgd.kernels.compiling import inlined
from fastgd.kernels.simd import Vector, item, load, load_first, prefetch, store

Quad = tuple[int, int, int, int]
Vectors = tuple[Vector, Vector, Vector, Vector]


@inlined
def spaced(first: int, gap: int, last: int) -> Quad:
    """Four evenly spaced numbers. Those past `last` repeat it, for the caller to mask."""
    return first, min(first + gap, last), min(first + 2 * gap, last), min(first + 3 * gap, last)


@inlined
def scaled(quad: Quad, by: int, offset: int) -> Quad:
    a, b, c, d = quad
    return a * by + offset, b * by + offset, c * by + offset, d * by + offset


@inlined
def gathered(array: np.ndarray, quad: Quad) -> tuple:
    return item(array, quad[0]), item(array, quad[1]), item(array, quad[2]), item(array, quad[3])


@inlined
def prefetch_quad(array: np.ndarray, quad: Quad, offset: int) -> None:
    prefetch(array, quad[0] + offset)
    prefetch(array, quad[1] + offset)
    prefetch(array, quad[2] + offset)
    prefetch(array, quad[3] + offset)


@inlined
def load_quad(X: np.ndarray, quad: Quad, j: int, length: int, like: Vector) -> Vectors:
    """The vector at position j of each run, with zeros past the runs' length."""
    return (
        load_first(X, quad[0] + j, like, length - j),
        load_first(X, quad[1] + j, like, length - j),
        load_first(X, quad[2] + j, like, length - j),
        load_first(X, quad[3] + j, like, length - j),
    )


@inlined
def minus(runs: Vectors, centres: Vectors) -> Vectors:
    return runs[0] - centres[0], runs[1] - centres[1], runs[2] - centres[2], runs[3] - centres[3]


@inlined
def plus_products(sums: Vectors, runs: Vectors, factor: Vector) -> Vectors:
    """One step of four dot products."""
    a, b, c, d = runs
    return sums[0] + a * factor, sums[1] + b * factor, sums[2] + c * factor, sums[3] + d * factor


@inlined
def add_combination(out: np.ndarray, j: int, runs: Vectors, factors: Vectors | Vector) -> None:
    """Add the four vectors, each times its factor, to `out` at position j."""
    a, b, c, d = runs
    change = a * factors[0] + b * factors[1] + c * factors[2] + d * factors[3]
    store(out, j, load(out, j, a) + change)

"""The textbook algorithms in plain NumPy: what the kernels are tested and timed against.

It shares option checks and the row order with `fastgd.solve`, and none of its arithmetic.
"""

from fastgd.reference.descent import gradient, solve

__all__ = ["gradient", "solve"]

"""Pictures of a descent. This needs the `plot` extra.

Each function takes one result or a dict of labelled ones, draws on `ax` or new axes, and returns
the axes.
"""

from fastgd.plot.curves import fit, loss
from fastgd.plot.routes import function, paths

__all__ = ["fit", "function", "loss", "paths"]

"""Pictures of a descent, and of its result. This needs the `plot` extra.

Each function draws on `ax` or new axes, and returns the axes. All but `penalties` take one result
or a dict of labelled ones.
"""

from fastgd.plot.curves import fit, loss
from fastgd.plot.effects import coefficients, penalties
from fastgd.plot.routes import function, paths

__all__ = ["coefficients", "fit", "function", "loss", "paths", "penalties"]

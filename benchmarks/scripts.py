"""Programs that are timed as whole processes. Each prints its model's mean loss."""

_SMALL_TABLE = """
import numpy as np
rng = np.random.default_rng(0)
X = rng.standard_normal((2000, 12))
y = X.sum(axis=1) + rng.standard_normal(2000)
"""
SMALL_FIT = _SMALL_TABLE + "import fastgd; print(fastgd.solve(X, y).loss)"
SMALL_SKLEARN_FIT = (
    _SMALL_TABLE
    + """
from sklearn.linear_model import SGDRegressor
print(np.mean((SGDRegressor().fit(X, y).predict(X) - y) ** 2))
"""
)

FILE_FIT = "import sys, fastgd; print(fastgd.solve(fastgd.scan(sys.argv[1], 'y')).loss)"
LOGISTIC_FILE_FIT = FILE_FIT.replace("'y')", "'y'), loss='logistic'")
SHAPED_FILE_FIT = """
import sys, fastgd
target = "y" if sys.argv[1].endswith(".csv") else None
print(fastgd.solve(fastgd.scan(sys.argv[1], target), **{options!r}).loss)
"""
PANDAS_FIT = """
import sys, pandas as pd
from sklearn.linear_model import LinearRegression
X = pd.read_parquet(sys.argv[1])
y = X.pop("y")
print(((LinearRegression().fit(X, y).predict(X[:500_000]) - y[:500_000]) ** 2).mean())
"""
# It fits nothing, so it has no loss to match.
POLARS_SCAN = """
import sys, polars as pl
pl.scan_csv(sys.argv[1]).select(pl.all().sum()).collect(engine="streaming")
print("inf")
"""

# It prints its summary, so the loss is picked out of that.
COMMAND_FIT = """
import contextlib, io, json, sys
from fastgd.cli.main import main
with contextlib.redirect_stdout(io.StringIO()) as summary:
    main(["fit", sys.argv[1], "--target", "y", "--json", "--quiet", *{flags!r}])
print(json.loads(summary.getvalue())["loss"])
"""
# One pass ends well short of the optimum, so it has no loss to match either.
VOWPAL_WABBIT = """
import sys, vowpalwabbit
vowpalwabbit.Workspace(arg_list=["-d", sys.argv[2], "--quiet", *{flags!r}]).finish()
print("inf")
"""

"""Tables with text columns, and the peers that take them. Each contender answers with its loss."""

from pathlib import Path

import numpy as np

import fastgd
from benchmarks.data import drawn

_TOLERANCES = [10.0**-digits for digits in range(2, 11)]
_BLOCK_ROWS = 1_000_000
_REPEATED_VALUES = 12_000_000


def frame(n, d, levels, loss="squared"):
    """Numbers in raw units, and categories whose levels range from common to rare."""
    import pandas as pd

    rng, n_numbers = np.random.default_rng(0), d - len(levels)
    numbers = rng.standard_normal((n_numbers, n)) + rng.standard_normal(n)
    columns = {f"x{j}": (values + j) * 10 ** (j % 4) for j, values in enumerate(numbers)}
    scores = rng.standard_normal(n_numbers) @ numbers / n_numbers
    for j, size in enumerate(min(size, n // 20) for size in levels):
        codes = (size * rng.random(n) ** 2).astype(int)
        columns[f"c{j}"] = pd.Categorical.from_codes(codes, [f"level{i}" for i in range(size)])
        scores += 0.4 * rng.standard_normal(size)[codes]
    if loss == "poisson":
        y = rng.poisson(np.exp(scores))
    else:
        y = scores + rng.logistic(size=n) > 0 if loss == "logistic" else rng.normal(scores)
    return (pd.DataFrame(columns).assign(y=y.astype(float)),)


def on_disk(n, d, levels, suffix, folder, loss="squared"):
    """As plain strings, and also in Vowpal Wabbit's format."""
    import polars as pl

    (table,) = frame(n, d, levels, loss)
    table = pl.from_pandas(table).with_columns(
        pl.col(pl.Categorical).cast(pl.String), pl.col(pl.Float64).round(4)
    )
    path, for_vw = Path(folder, f"table.{suffix}"), Path(folder, "table.vw")
    if suffix == "csv":
        table.write_csv(path)
    else:
        table.write_parquet(path, row_group_size=_BLOCK_ROWS)
    label = (2 * pl.col("y") - 1).cast(int) if loss == "logistic" else pl.col("y")
    features = [pl.format(f"{c}{':' if c[0] == 'x' else '='}{{}}", c) for c in table.columns[:-1]]
    lines = table.lazy().select(pl.concat_str([label, pl.lit("|"), *features], separator=" "))
    lines.sink_csv(for_vw, include_header=False, quote_style="never")
    return str(path), str(for_vw)


def numbers_on_disk(n, d, table, suffix, folder, loss="squared"):
    """As CSV or LIBSVM, and in Vowpal Wabbit's format. A block of rows is repeated."""
    import polars as pl
    from scipy.sparse import coo_array

    size = min(n, _REPEATED_VALUES // (60 if suffix == "svm" else d))
    X, y = table(size, d) if loss == "squared" else drawn(table, loss, size, d)
    X, y = coo_array(X), y.round(4) if loss == "squared" else (2 * y - 1).astype(int)
    X.data = X.data.round(5)
    entries = pl.DataFrame({"row": X.row, "index": X.col, "value": X.data})
    lines = entries.group_by("row", maintain_order=True).agg(
        pl.format("{}:{}", "index", "value").str.join(" ").alias("x")
    )
    for_vw, libsvm = (
        lines.select(pl.format(f"{{}} {bar}{{}}", pl.Series(y), "x")).write_csv(
            include_header=False
        )
        for bar in ("| ", "")
    )
    header, rows = "", libsvm
    if suffix == "csv":
        header, rows = pl.DataFrame(X.toarray()).with_columns(y=y).write_csv().split("\n", 1)
    paths = Path(folder, f"table.{suffix}"), Path(folder, "table.vw")
    for path, first, block in zip(
        paths, [header and header + "\n", ""], [rows, for_vw], strict=True
    ):
        with path.open("w") as file:
            file.writelines([first, *[block] * (n // size)])
    return tuple(map(str, paths))


def solve(table, **options):
    return lambda: fastgd.solve(table, "y", **options).loss


def glum(table, loss):
    """At the loosest of its tolerances that ends within 1e-6 of the optimum."""
    from glum import GeneralizedLinearRegressor
    from sklearn.metrics import mean_tweedie_deviance

    X, y, power = table.drop(columns="y"), table["y"].to_numpy(), int(loss == "poisson")
    options = {"family": "poisson" if power else "normal", "alpha": 0, "drop_first": True}
    goal = fastgd.solve(table, "y", loss=loss).loss * (1 + 1e-6)

    def fit():
        return GeneralizedLinearRegressor(gradient_tol=tol, **options).fit(X, y)

    for tol in _TOLERANCES:  # noqa: B007
        if (reached := mean_tweedie_deviance(y, fit().predict(X), power=power)) <= goal:
            break
    return lambda: fit() and reached


def pyfixest(table):
    from pyfixest import feols

    numbers, texts = ("+".join(c for c in table if c[0] == kind) for kind in "xc")
    options = {"vcov": "iid", "fixef_rm": "none", "copy_data": False, "store_data": False}
    return lambda: float(np.mean(feols(f"y ~ {numbers} | {texts}", table, **options).resid() ** 2))


def _rows_and_model(table):
    return table[:2000], table.drop(columns="y").iloc[0].to_dict()


def predict_row(table):
    rows, row = _rows_and_model(table)
    fit = fastgd.solve(rows, "y")
    return lambda: float(fit.predict(row)[0])


def sklearn_predict_row(table):
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    rows, row = _rows_and_model(table)
    levels = OneHotEncoder(sparse_output=False), [name for name in row if name[0] == "c"]
    encoder = make_column_transformer(levels, remainder="passthrough")
    model = make_pipeline(encoder, LinearRegression()).fit(rows[list(row)], rows["y"])
    return lambda: float(model.predict(pd.DataFrame([row]))[0])

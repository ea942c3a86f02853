"""What `solve` and `predict` accept, and how they refuse the rest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastgd
from tests.problems import LAYOUTS, METHODS, assert_same_fit, standard

X, y = standard(60, 3)
X = np.round(X * 10)
NAMES = ["a", "b", "c"]


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def with_duplicates(X):
    halves = sparse.csr_array(np.hstack([X, X]) / 2)
    return sparse.csr_array((halves.data, halves.indices % 3, halves.indptr), X.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda X: X.astype(int),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X.astype("f2"),
        lambda X: X.repeat(2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "f4"}),
        lambda X: pl.DataFrame(X).cast({"column_0": pl.Int32}),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.lil_matrix,
        lambda X: sparse.csr_array(X.astype(int)),
        lambda X: wide_indices(sparse.csr_array(X)),
        with_duplicates,
    ],
)
def test_containers_give_the_same_fit(convert):
    fit = fastgd.solve(convert(X), y.reshape(-1, 1))
    assert_same_fit(fit, fastgd.solve(X, y))
    np.testing.assert_allclose(fit.predict(convert(X)), X @ fit.coef + fit.intercept)


@pytest.mark.parametrize("convert", [np.array, pd.Series, pl.Series])
def test_one_boolean_column(convert):
    fit = fastgd.solve(convert([True, False, True]), convert([5, 2, 5]))
    assert (*fit.coef, fit.intercept) == pytest.approx((3, 2))


@pytest.mark.parametrize("method", METHODS)
def test_a_read_only_memmap(tmp_path, method):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_fit(fastgd.solve(mapped, y, method=method), fastgd.solve(X, y, method=method))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rate", ["auto", 1e-4])
def test_arguments_are_left_alone(method, rate):
    arrays = [X.copy(), y.copy(), np.ones(3), np.arange(60.0)]
    before = [array.copy() for array in arrays]
    options = {"init": (arrays[2], 0), "sample_weight": arrays[3], "n_epochs": 3, "tol": None}
    fastgd.solve(*arrays[:2], method=method, learning_rate=rate, **options)
    for array, original in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, original)
        assert array.flags.writeable


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    table = frame({"note": ["x"] * 60, **dict(zip(NAMES, X.T, strict=True))})
    fit = fastgd.solve(table[NAMES], y)
    assert fit.feature_names == tuple(NAMES)
    np.testing.assert_allclose(fit.predict(table[["c", "note", "a", "b"]]), fit.predict(X))
    resumed = fastgd.solve(
        table[NAMES[::-1]], y, init=fit, learning_rate=1e-9, n_epochs=1, tol=None
    )
    np.testing.assert_allclose(resumed.coef[::-1], fit.coef)
    with pytest.raises(ValueError, match=r"lacks .*'b'"):
        fit.predict(table[["a", "c"]])
    assert fastgd.solve(table, y).coef == pytest.approx([0, *fit.coef])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(
    "call",
    [
        fastgd.solve,
        lambda X, y: fastgd.solve(X, y, l1=0.1),
        lambda X, y: fastgd.solve(X, y, method="stochastic"),
        lambda X, y: fastgd.solve(X, y, learning_rate=1e-4),
        lambda X, y: fastgd.solve(
            X, y, method="minibatch", learning_rate=1e-4, sampling="replacement", n_epochs=1
        ),
        lambda X, y: fastgd.solve(X, y, sample_weight=np.arange(60) < 5),
        lambda X, y: fastgd.gradient(X, y, np.zeros(3)),
        lambda X, y: fastgd.solve(np.ones((2, 3)), [1, 2]).score(X, y),
    ],
)
def test_values_that_are_not_finite_are_located(layout, value, word, call):
    bad_X, bad_y = X.copy(), y.copy()
    bad_X[17, 2] = bad_y[41] = value
    with pytest.raises(ValueError, match=f"X contains {word} at row 17, column 2"):
        call(LAYOUTS[layout](bad_X), y)
    with pytest.raises(ValueError, match=f"y contains {word} at row 41"):
        call(LAYOUTS[layout](X), bad_y)


def test_nan_outside_the_row_sample_is_found():
    X, y = standard(20_000, 200)
    X[12_345, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 12345, column 7"):
        fastgd.solve(X, y)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X, y[:-1], "60 rows but y has 59"),
        (X, None, "y is missing"),
        (X[:0], y[:0], "empty"),
        (X[:, :0], y, "empty"),
        (X[None], y, "dimensions"),
        (X + 1j, y, "complex"),
        (X.astype(str), y, "real numbers"),
        ([[1, 2], [3]], [1, 2], "rectangular"),
        (np.ma.masked_equal(X, X[0, 0]), y, "NaN at row 0, column 0"),
        (pd.Series(pd.array([1, None])), [1, 2], "NaN at row 1, column 0"),
        (pd.DataFrame(X, columns=["a", "b", "a"]), y, "more than one column named 'a'"),
        (X * 1e200, y, "too large"),
        (X * 1e-200, y, "too small"),
    ],
)
def test_bad_data(X, y, message):
    with pytest.raises(ValueError, match=message):
        fastgd.solve(X, y)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(("array", "value"), [("indices", 999), ("indices", -1), ("indptr", 10**6)])
def test_malformed_indices(kind, array, value):
    matrix = kind(X)
    getattr(matrix, array)[2] = value
    for call in (lambda: fastgd.solve(matrix, y), lambda: fastgd.solve(X, y).predict(matrix)):
        with pytest.raises(ValueError, match="malformed"):
            call()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("method", "sgd"),
        ("learning_rate", 0),
        ("learning_rate", "optimal"),
        ("learning_rate", np.nan),
        ("learning_rate", lambda t: -1),
        ("n_epochs", 0),
        ("n_epochs", 2.5),
        ("tol", -1),
        ("batch_size", 0),
        ("sampling", "random"),
        ("init", "ones"),
        ("init", ([1, 2], 0)),
        ("init", ([1, 2, np.nan], 0)),
        ("fit_intercept", "no"),
        ("sample_weight", -np.ones(60)),
        ("sample_weight", np.zeros(60)),
        ("sample_weight", np.ones(59)),
        ("l2", -1),
        ("l1", np.inf),
        ("validation", 1.5),
        ("validation", 0.999),
        ("validation", (X[:, :2], y)),
        ("seed", -1),
        ("n_threads", 0),
        ("callback", 3),
    ],
)
def test_bad_options_are_named(option, value):
    with pytest.raises(ValueError, match=option):
        fastgd.solve(X, y, **{option: value})

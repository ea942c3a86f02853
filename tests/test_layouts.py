"""Large views and frames are read where they lie, and sparse indices are checked in parts."""

import copy
import tracemalloc
from operator import methodcaller

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fastgd
from fastgd.blocks.sparse import canonical_csr
from fastgd.losses import Logistic
from fastgd.sources.memory import block_of

N, D = 100_003, 21
RNG = np.random.default_rng(0)
X = np.c_[RNG.integers(0, 99, N), RNG.random((N, D - 1)) + RNG.random((N, 1)) + 50]
Y = X[:, 1:] @ RNG.standard_normal(D - 1) + RNG.standard_normal(N)
NAMES = [f"x{j}" for j in range(D)]


def padded(order):
    """X within NaN, so that a read past its edge would show."""
    whole = np.full((N + 2, D + 3), np.nan, order=order)
    whole[1:-1, 2:-1] = X
    return whole[1:-1, 2:-1]


FORMS = {
    "some columns": lambda: padded("C"),
    "some rows in Fortran order": lambda: padded("F"),
    "polars": lambda: pl.DataFrame(dict(zip(NAMES, X.T.copy(), strict=True))),
    "pandas": lambda: pd.DataFrame(X, columns=NAMES),
    "nullable pandas": lambda: pd.DataFrame(X, columns=NAMES).astype({"x0": "Int64"}),
    "mixed pandas": lambda: pd.DataFrame(X, columns=NAMES).astype({"x0": int}),
}
JOBS = {
    "squared": (Y, {}),
    "weights and validation": (Y, {"sample_weight": np.arange(N) % 3, "validation": 0.1}),
    "cross-validation": (Y, {"l1": "cv"}),
    "logistic": (Y.mean() < Y, {"loss": "logistic"}),
    "softmax": (np.digitize(Y, np.quantile(Y, [0.3, 0.6])), {"loss": "logistic"}),
    "steps": (Y, {"method": "minibatch"}),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("form", FORMS)
def test_the_fit_is_that_of_a_plain_array(form, job):
    (y, options), held = JOBS[job], FORMS[form]()
    fit, plain = fastgd.solve(held, y, **options), fastgd.solve(X, y, **options)
    assert fit.loss == pytest.approx(plain.loss, rel=1e-8)
    np.testing.assert_allclose(fit.decision_function(held), plain.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("shape", [(2, 2**20 + 1), (37, 57_001), (2051, 1027)])
def test_wide_rows_in_fortran_order_give_the_same_sums(shape, dtype):
    rng, (n, d) = np.random.default_rng(1), shape
    rows = (rng.standard_normal(shape) + 3).astype(dtype)
    y, weights, offset = rng.random((1, n)), rng.random(n), rng.standard_normal((1, n))
    point, centre = rng.standard_normal((1, d + 1)) / d, rng.random(d)
    by_rows, by_columns, alone = (
        block_of(np.array(rows, order=order), y, weights, n_threads, offset)
        for order, n_threads in (("C", 2), ("F", 2), ("F", 1))
    )
    for origin in (None, centre):
        for job in (
            methodcaller("gradient", Logistic(), point, origin),
            methodcaller("scores_at", point, origin),
        ):
            np.testing.assert_allclose(job(by_columns), job(by_rows), rtol=1e-9, atol=1e-10)
            np.testing.assert_array_equal(job(by_columns), job(alone))


@pytest.mark.parametrize("form", FORMS)
def test_nothing_is_copied(form):
    held = FORMS[form]()

    def use():
        fastgd.solve(held, Y).predict(held)
        return fastgd.gradient(held, Y, np.zeros(D))[1]

    use()  # compiling takes memory too
    tracemalloc.start()
    slope = use()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    np.testing.assert_allclose(slope, -2 * Y @ X / N)


@pytest.mark.parametrize("order", "CF")
def test_a_bad_value_in_a_view_is_located(order):
    view = padded(order)
    view[N - 1, 4] = np.inf
    with pytest.raises(ValueError, match=f"infinity at row {N - 1}, column 4"):
        fastgd.solve(view, Y)


def test_a_gap_in_a_large_frame_is_filled():
    frame = FORMS["polars"]()
    frame[5, "x3"] = None
    assert fastgd.solve(frame, Y).report["missing"] == {"x3": 1}


def long_csr():
    counts = np.random.default_rng(0).integers(0, 9, 40_000)
    indptr = np.append(0, counts.cumsum())
    indices = 3 * (np.arange(indptr[-1]) - indptr[:-1].repeat(counts))
    return sparse.csr_array((np.arange(len(indices)) % 7 + 1.0, indices, indptr), (40_000, 30))


@given(position=st.integers(0, 150_000), index=st.sampled_from([-1, 30, 2**31 - 1]))
def test_an_index_out_of_range_is_refused_wherever_it_is(position, index):
    matrix = long_csr()
    matrix.indices[position] = index
    row = matrix.indptr.searchsorted(position, "right") - 1
    with pytest.raises(ValueError, match=f"row {row} has an index outside"):
        canonical_csr(matrix, 2)


@given(row=st.integers(1, 39_999), start=st.sampled_from([-5, 10**6]))
def test_an_indptr_out_of_order_is_refused(row, start):
    matrix = long_csr()
    matrix.indptr[row] = start
    with pytest.raises(ValueError, match=f"row {row - 1} has"):
        canonical_csr(matrix, 2)


@given(position=st.integers(0, 150_000), index=st.integers(0, 29))
def test_only_unsorted_rows_are_copied(position, index):
    matrix = long_csr()
    matrix.indices[position] = index
    is_sorted = matrix.copy().has_canonical_format
    assert (canonical_csr(matrix, 2) is matrix) == is_sorted


def test_products_take_repeated_entries_in_any_order():
    matrix, coef = long_csr(), np.arange(30.0)
    matrix.indices[:] = np.random.default_rng(0).integers(0, 30, matrix.nnz)
    dense, y = matrix.copy().toarray(), np.ones(40_000)
    fit = fastgd.solve(matrix, dense @ coef)
    np.testing.assert_allclose(fit.predict(matrix), dense @ coef, atol=1e-9)
    np.testing.assert_allclose(*(fastgd.gradient(each, y, coef)[1] for each in (matrix, dense)))


def test_a_copy_of_a_block_reads_its_own_columns():
    block = block_of(padded("F"), Y[None], None, 2)
    np.testing.assert_array_equal(copy.deepcopy(block).moments().mean, block.moments().mean)


@pytest.mark.parametrize(
    ("loss", "n_scores"), [("squared", 1), ("squared", 3), ("poisson", 1), ("logistic", 3)]
)
def test_a_large_csc_matrix_is_multiplied_where_it_lies(loss, n_scores, monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((4000, 200), "f4") * (rng.random((4000, 200)) < 0.2))
    shape = (n_scores,) * (n_scores > 1)
    y = rng.integers(3, size=(4000, *shape * (loss == "squared")))
    options = {"loss": loss, "sample_weight": rng.random(4000)}
    fit, by_columns = fastgd.solve(X, y, l2=0.1, **options), X.tocsc()
    point = fit.coef + rng.random(fit.coef.shape) / 50, fit.intercept
    expected = *fastgd.gradient(X, y, *point, **options), fit.predict(X)
    monkeypatch.setattr(type(by_columns), "tocsr", None)
    got = *fastgd.gradient(by_columns, y, *point, **options), fit.predict(by_columns)
    for own, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(own, wanted, rtol=1e-11, atol=1e-13)
    by_columns.data[place := by_columns.indptr[7] + 5] = np.nan
    message = f"NaN at row {by_columns.indices[place]}, column 7"
    with pytest.raises(ValueError, match=message):
        fit.predict(by_columns)
    with pytest.raises(ValueError, match=message):
        fastgd.gradient(by_columns, y, *point, **options)

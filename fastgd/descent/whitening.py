"""Finding directions along which the loss has unit curvature and no cross terms."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastgd.kernels.blas import serial_blas
from fastgd.sources.dense import Dense

if TYPE_CHECKING:
    from fastgd.descent.frames import Frame

# A Gram matrix squares the condition number, so it says little about curvatures below this.
_TRUSTED = 1e-9


class Basis(NamedTuple):
    """Directions in coefficient space, as columns. Those the data cannot see are left out."""

    matrix: np.ndarray
    condition: float


def from_moments(frame: "Frame") -> Basis | None:
    """Factor the frame's moments, and ask the rows about any directions left in doubt.

    Returns None if the moments are a sample's, and leave too many in doubt.
    """
    from scipy.linalg import lapack

    d = len(frame.scale)
    with serial_blas(d):
        factor, pivots, rank, _ = lapack.dpstrf(frame.correlation().T, _TRUSTED, 1, overwrite_a=1)
        order, basis = pivots - 1, np.zeros((d, rank))
        if rank:
            basis[order[:rank]] = np.tril(lapack.dtrtri(factor[:rank, :rank], lower=1)[0]).T
        condition = float(np.einsum("ij,ij->", basis, basis))
        scale = frame.scale
        if rank < d:
            # Each remaining column, less its regression on the trusted ones.
            doubtful = -basis @ factor[rank:, :rank].T
            doubtful[order[rank:], np.arange(d - rank)] = 1
            if frame.exact:
                doubtful = doubtful[:, frame.varies[order[rank:]]]
            elif d - rank > frame.source.moments_cost / 2:
                return None
            else:  # a column that is constant in the sample may vary elsewhere
                scale = np.where(frame.varies, scale, 1 / np.where(frame.size > 0, frame.size, 1))
            if doubtful.size:
                basis = _remeasured(frame, scale, basis, doubtful)
                condition = condition if basis.shape[1] == rank else np.inf
    basis *= scale[:, None]
    return Basis(basis, condition)


def _remeasured(
    frame: "Frame", scale: np.ndarray, trusted: np.ndarray, doubtful: np.ndarray
) -> np.ndarray:
    """Add the doubtful directions that are real to `trusted`, and project out the flat ones.

    One pass along a direction resolves far less curvature than a Gram matrix can.
    """
    steps = np.zeros((doubtful.shape[1], len(scale) + 1))
    steps[:, :-1] = doubtful.T * scale
    measured = frame.source.curvature(steps, frame.centre)
    if not np.isfinite(measured).all():
        frame.source.require_finite()
    response = (measured[:, :-1] + frame.l2 * steps[:, :-1]) * scale
    curvature = response @ doubtful
    if frame.fit_intercept:
        curvature -= np.outer(measured[:, -1], measured[:, -1])
    noise = ((frame.source.noise(frame.spread) * scale) @ np.abs(doubtful)) ** 2
    if frame.exact:
        overlap = response @ trusted
        doubtful, curvature = doubtful - trusted @ overlap.T, curvature - overlap @ overlap.T
    else:
        noise = np.maximum(noise, 1e-20)

    real = curvature.diagonal() > noise
    basis, flat = trusted, doubtful[:, ~real]
    if real.any():
        unit = curvature.diagonal()[real] ** -0.5
        values, vectors = np.linalg.eigh(curvature[np.ix_(real, real)] * unit * unit[:, None])
        keep = values > np.maximum(1e-12, (noise[real] * unit**2) @ vectors**2)
        directions = (doubtful[:, real] * unit) @ vectors
        basis = np.hstack([trusted, directions[:, keep] / np.sqrt(values[keep])])
    if flat.size:  # so that collinear columns share their effect, as they do under plain descent
        flat = np.linalg.qr(flat)[0]
        basis = basis - flat @ (flat.T @ basis)
    return basis


def from_rows(frame: "Frame") -> Basis:
    """The singular vectors of a small table with more columns than rows."""
    table = frame.source
    assert isinstance(table, Dense)
    rows = (table.X if frame.centre is None else table.X - frame.centre) * frame.scale
    if table.weights is not None:
        rows *= np.sqrt(table.weights)[:, None]
    with serial_blas(table.n_columns):
        vectors, values, _ = np.linalg.svd(rows.T / np.sqrt(table.n_rows), full_matrices=False)
    keep = values > np.sqrt(((table.noise(frame.spread) * frame.scale) ** 2).sum())
    return Basis(vectors[:, keep] / values[keep] * frame.scale[:, None], np.inf)

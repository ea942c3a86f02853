"""One fit's place on a lasso path, between calls of the kernel."""

import numpy as np

from fastgd.kernels.active_set import Active, Columns, Terms, lasso_path

MOST_GATHERED = 2**25  # values, in the copy of the columns that may enter
MOST_ACTIVE = 2048
CONSTANT_COLUMN = (
    1e-13  # of its variance over all rows: what is left if those with weight have none
)


class ActiveSet:
    def __init__(self) -> None:
        self._active = Active(np.arange(0), np.zeros(0), np.zeros(0), np.eye(0))

    @property
    def columns(self) -> np.ndarray:
        return self._active.columns

    def follow(
        self,
        data: Columns,
        terms: Terms,
        places: np.ndarray,
        candidates: np.ndarray,
        values: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and residuals, for as many of the values as could be solved.

        `data` holds the sorted columns `places`. The `candidates` must include the active ones.
        """
        size, n, old = len(self.columns), len(data.y), self._active
        room = len(candidates) if terms.l2.any() else min(len(candidates), n + 1)
        root = np.empty((room, room + 1))  # an odd width keeps a column in different cache sets
        new = Active(np.empty(room, np.intp), np.empty(room), np.empty(room), root)
        new.columns[:size], root[:size, :size] = places.searchsorted(old.columns), old.root
        new.coef[:size], new.signs[:size] = old.coef, old.signs
        coefs, residuals = np.zeros((len(values), len(places))), np.empty((len(values), n))
        own = places.searchsorted(candidates)
        count, size = lasso_path(data, terms, own, values, new, size, coefs, residuals)
        columns, coef, signs = (each[:size] for each in new[:3])
        self._active = Active(places[columns], coef, signs, root[:size, :size])
        return coefs[:count], residuals[:count]

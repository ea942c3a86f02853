"""A table of estimates and how sure they are."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastgd.api import display
from fastgd.solvers.inference.absorbed import absorbed_groups
from fastgd.solvers.inference.errors import Kind, StandardErrors
from fastgd.solvers.inference.terms import references
from fastgd.solvers.local_hessian import can_factor_hessian
from fastgd.solvers.problem import Problem
from fastgd.storage import Json

Mark = Literal["", "collinear", "separated", "absorbed"]

_UPPER_TAIL = 0.975
_SHOWN_TERMS = 200
_MEANINGS = {
    "collinear": "other columns can stand in for it, so the rows cannot tell its effect",
    "separated": "it predicts some rows perfectly, so its effect has no finite size",
}


@dataclass
class SavedInference:
    """Lists have an entry for each term, and those have one for each target or class."""

    kind: Kind
    names: list[str]
    estimate: list[list[float | None]]
    std_error: list[list[float | None]]
    marks: list[list[Mark]]
    n_rows: int
    degrees_of_freedom: int | None
    """Of Student's t, or None where statistics are taken as normal."""
    references: list[str]
    absorbed: list[str]

    def __post_init__(self) -> None:
        tables = self.estimate, self.std_error, self.marks
        if len({(len(table), *set(map(len, table))) for table in tables}) > 1 or (
            len(self.marks) != len(self.names)
        ):
            raise ValueError("its standard errors do not match their names")


def _as_lists(values: np.ndarray) -> Json:
    """With None for what is not finite, which JSON cannot hold."""
    return np.ma.masked_invalid(values).tolist()


def as_saved(problem: Problem, found: StandardErrors, kind: Kind) -> dict[str, Json]:
    source, d = problem.source, problem.source.n_columns
    names = source.names or [f"x{j}" for j in range(d)]
    absorbed = [] if can_factor_hessian(problem) else absorbed_groups(problem)
    columns = found.terms[found.terms < found.terms[0] // (d + 1) * (d + 1) + d + 1] % (d + 1)
    order = np.argsort(columns != d, kind="stable")  # the intercept comes first

    def by_term(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, len(columns)).T[order]

    marks = np.select([found.is_collinear, found.is_separated], ["collinear", "separated"], "")
    marks = by_term(np.tile(marks, source.n_targets)).astype(object)
    marks[: bool(absorbed)] = "absorbed"
    estimate, std_error = (
        _as_lists(each) for each in map(by_term, (found.estimate, found.std_error))
    )
    texts = source.encoding.texts if source.encoding else []
    has_t = problem.loss.is_squared and kind == "classic"
    saved = SavedInference(
        kind,
        ["intercept" if j == d else names[j] for j in columns[order].tolist()],
        *(estimate, std_error, marks.tolist(), found.n_rows),
        found.n_rows - found.rank if has_t else None,
        [names[group.start] for group in references(problem) if group not in absorbed],
        [column.name for column, span in texts if span in absorbed],
    )
    return vars(saved)


class Summary:
    """The result of `Fit.summary`. It prints as a table.

    Arrays have shape (terms,), or (terms, targets). Three or more classes have a column for each
    but the first, which they stand against. A marked term's numbers are NaN.

    Attributes:
        names: "intercept" first, and then the columns. A text column has all levels but its first.
        estimate, std_error: in the units of the data.
        statistic, p_value: of a two-sided test that the true value is zero.
        low, high: the ends of a 95% confidence interval.
        marks: "collinear", "separated", "absorbed" or "", for each estimate.
    """

    def __init__(self, inference: dict[str, Json], classes: np.ndarray | None) -> None:
        from scipy import special

        self._saved, self._classes = SavedInference(**inference), classes
        self.names = tuple(self._saved.names)
        only = 0 if len(self._saved.marks[0]) == 1 else slice(None)
        self.estimate = np.array(self._saved.estimate, np.float64)[:, only]
        self.std_error = np.array(self._saved.std_error, np.float64)[:, only]
        self.marks = np.array(self._saved.marks)[:, only]
        with np.errstate(all="ignore"):  # a perfect fit has errors of zero
            self.statistic = self.estimate / self.std_error
        if n_free := self._saved.degrees_of_freedom:
            tail, reach = (
                special.stdtr(n_free, -np.abs(self.statistic)),
                special.stdtrit(n_free, _UPPER_TAIL),
            )
        else:
            tail, reach = special.ndtr(-np.abs(self.statistic)), special.ndtri(_UPPER_TAIL)
        self.p_value = 2 * tail
        self.low, self.high = (self.estimate + side * reach * self.std_error for side in (-1, 1))

    @property
    def labels(self) -> list[str]:
        """Of the arrays' columns. With only one, it is empty."""
        if self.estimate.ndim == 1:
            return [""]
        if self._classes is None:
            return [f"target {k}" for k in range(self.estimate.shape[1])]
        return [f"class {label}" for label in self._classes[1:]]

    def as_dict(self) -> dict[str, Json]:
        """Plain lists, for JSON or a dataframe. None stands for a number that is not finite."""
        keys = "estimate", "std_error", "statistic", "p_value", "low", "high"
        arrays = ((key, getattr(self, key)) for key in keys)
        numbers = {key: _as_lists(own) for key, own in arrays}
        return {"names": list(self.names), **numbers, "marks": self.marks.tolist()}

    def _table(self) -> tuple[str, dict[str, str], list[list[str]]]:
        saved, rows = self._saved, []
        header = [
            " estimate",
            " std. error",
            " t" if saved.degrees_of_freedom else " z",
            " p-value",
        ]
        arrays = self.estimate, self.std_error, self.statistic, self.p_value, self.low, self.high
        values = np.array(arrays).reshape(len(arrays), len(self.names), -1).T
        for k, label in enumerate(self.labels):
            rows.append([display.printable(label), *header, " 2.5%", " 97.5%"])
            for name, own, marks in zip(
                self.names[:_SHOWN_TERMS], values[k], saved.marks, strict=False
            ):
                cells = [
                    f"{value: .{n}g}" for value, n in zip(own, (6, 4, 4, 3, 6, 6), strict=True)
                ]
                rows.append([display.printable(name), *([f" {marks[k]}"] if marks[k] else cells)])
            rows += [[f"({len(self.names) - _SHOWN_TERMS} more)"]] * (
                len(self.names) > _SHOWN_TERMS
            )
        classes, used = self._classes, set(self.marks.ravel())
        notes = {
            "log odds": classes is not None
            and f"of {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}",
            "levels stand against": ", ".join(saved.references),
            "absorbed": saved.absorbed
            and f"the levels of {', '.join(saved.absorbed)}, which are too many to list",
            **{mark: meaning for mark, meaning in _MEANINGS.items() if mark in used},
        }
        kind = "robust (HC1)" if saved.kind == "robust" else saved.kind
        title = f"Summary: {saved.n_rows:,} rows, {kind} standard errors"
        return title, {key: display.printable(text) for key, text in notes.items() if text}, rows

    def __repr__(self) -> str:
        return display.as_text(*self._table())

    def _repr_html_(self) -> str:
        return display.as_html(*self._table())

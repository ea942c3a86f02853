"""A fitted linear model, and the story of its descent."""

import os
from dataclasses import dataclass

import numpy as np

from fastgd import storage
from fastgd.api import display, saved
from fastgd.api.model import Model
from fastgd.api.summary import Summary
from fastgd.losses import Loss, Squared
from fastgd.solvers.state import Path, State, StopReason
from fastgd.storage import Json


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Model):
    """The result of `solve`.

    Attributes:
        coef: shape (columns,), or (columns, targets), in the units of X and y. Three or more
            classes have a column each. With two, it is for the log odds of the second.
        intercept: a float, or shape (targets,).
        loss: the mean loss of exactly these parameters, without the penalty, averaged over targets.
        loss_history: one entry for each epoch.
        stop_reason: "converged", "max_epochs", "plateau", "validation" or "callback"; None while
            the run goes on.
        feature_names: the names of X's columns, if it had any.
        validation_history: the held-out loss after each epoch, if `validation` was given.
        path: with `record_path`, the parameters from start to end, one row for each recorded
            update: the coefficients, then the intercept.
        encoding: for a table, how its columns became X's, so that `predict` can do the same.
        report: for a table, the rows and columns that were used, filled or left out.
        loss_function: the loss that was minimised, from `fastgd.losses`.
        classes: the sorted labels, under the logistic loss.
        offset: whether it was fitted with one or, for a table, its columns.
        l2, l1: the penalties, as given or as chosen. None for a model from 0.1.0.
        standardize: whether they are for each standard deviation of a numeric column.
        training_score: the `name` and `value` of `score` on the fitted rows, and whether it
            `is_estimate`, from a sample of them.
        inference: what `summary` is made from, if `solve` was asked for it.
    """

    coef: np.ndarray
    intercept: float | np.ndarray
    loss: float
    loss_history: np.ndarray
    stop_reason: StopReason | None
    feature_names: tuple[str, ...] | None = None
    validation_history: np.ndarray | None = None
    path: np.ndarray | None = None
    encoding: dict[str, Json] | None = None
    report: dict[str, Json] | None = None
    loss_function: Loss = Squared()  # noqa: RUF009  (it is frozen)
    classes: np.ndarray | None = None
    offset: bool | tuple[str, ...] = False
    l2: float | np.ndarray | None = None
    l1: float | np.ndarray | None = None
    standardize: bool = False
    training_score: dict[str, Json] | None = None
    inference: dict[str, Json] | None = None

    @classmethod
    def of(
        cls,
        state: State,
        loss: float,
        path: Path | None,
        names: tuple[str, ...] | None,
        **more: Json,
    ) -> Fit:
        """A copy of what a run has reached."""
        points = None if path is None else path.ending_at(state.params)
        if points is not None:
            points = points[:, 0] if len(state.params) == 1 else points.swapaxes(1, 2)
        validation = np.array(state.validation_history) if state.validation_history else None
        (coef, intercept), history = split(state.params), np.array(state.loss_history)
        return cls(
            coef, intercept, loss, history, state.stop_reason, names, validation, points, **more
        )

    @property
    def n_epochs(self) -> int:
        return len(self.loss_history)

    @property
    def converged(self) -> bool:
        """Whether the objective is within `tol` of its minimum."""
        return self.stop_reason == "converged"

    def summary(self) -> Summary:
        """Estimates, standard errors, statistics, p-values and 95% intervals."""
        if self.inference is None:
            raise ValueError(
                'this fit has no standard errors: pass inference="classic" or "robust" to solve'
            )
        return Summary(self.inference, self.classes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON that is exact to the bit. An earlier file is replaced whole or not at all."""
        saved.FORMAT.write(path, vars(self) | {"loss_function": saved.of_loss(self.loss_function)})

    def __getstate__(self) -> dict[str, object]:
        """A loss of fastgd's own becomes plain values, so that a pickle names no internal class."""
        loss = self.loss_function
        return vars(self) | {"loss_function": saved.of_loss(loss) if saved.can_hold(loss) else loss}

    def __setstate__(self, state: dict[str, Json]) -> None:
        if isinstance(loss := state.get("loss_function"), dict):
            state = state | {"loss_function": saved.as_loss(loss)}
        if state.get("report"):
            state = state | {"report": saved.with_new_counts(state["report"])}
        vars(self).update(state)

    def _table(self) -> tuple[str, dict[str, str], list[list[str]]]:
        title = display.headline(
            self.stop_reason, self.n_epochs, self.loss_function.metric, self.loss
        )
        terms = display.terms(self.coef, self.intercept, self.feature_names, self.classes)
        notes = display.facts(self.report) if self.report else {}
        notes = notes if len(notes) > 1 else {}
        if penalty := display.penalty(self.l1, self.l2, self.standardize):
            notes["penalty"] = penalty
        if self.training_score:
            title += ", " + " ".join(display.score(self.training_score))
        return title, notes, terms

    def __repr__(self) -> str:
        return display.as_text(*self._table())

    def _repr_html_(self) -> str:
        return display.as_html(*self._table())


Fit.__module__ = "fastgd"  # so that pickles give its public name


def split(params: np.ndarray) -> tuple[np.ndarray, float | np.ndarray]:
    """Coefficients and intercept, in the shapes that users see."""
    if len(params) == 1:
        return params[0, :-1].copy(), float(params[0, -1])
    return params[:, :-1].T.copy(), params[:, -1].copy()


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a file that `Fit.save` wrote."""
    model = saved.FORMAT.read(path)
    fields: dict[str, Json] = vars(model) | {
        "encoding": model.encoding and model.encoding.as_json()
    }
    fields |= {
        key: storage.to_json(fields[key]) for key in ("report", "training_score", "inference")
    }
    fields |= {key: np.array(own) for key in ("l2", "l1") if isinstance(own := fields[key], list)}
    if model.coef.ndim > 1:
        fields["intercept"] = np.array(model.intercept)
    fields["loss_function"] = saved.as_loss(model.loss_function)
    fields["classes"] = model.classes and np.array(model.classes)
    return Fit(**fields)

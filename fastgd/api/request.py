"""The arguments of `solve` or `penalty_path`, checked."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fastgd.api import options
from fastgd.api.fit import Fit
from fastgd.api.objective import ByColumn, PenaltyOptions, as_loss, as_plain
from fastgd.api.starts import Start
from fastgd.arrays import Data, is_cuda, named_columns
from fastgd.folds import MAX_FOLDS
from fastgd.losses import Loss
from fastgd.penalty import Penalty
from fastgd.schedules import LearningRate
from fastgd.solvers.checkpoint import Checkpoint
from fastgd.solvers.inference.errors import DISPERSIONS, Kind
from fastgd.solvers.problem import NO_PENALTY
from fastgd.solvers.state import Tol
from fastgd.sources.base import Given
from fastgd.tables.scan import Scan, is_files
from fastgd.targets import Target


@dataclass
class Request:
    """Its fields are `solve`'s arguments. All that can be refused before a row is read, is."""

    X: Data
    y: Data
    loss: str | Loss
    method: str
    learning_rate: Literal["auto"] | LearningRate
    n_epochs: int
    tol: Tol
    batch_size: int
    sampling: str
    init: Start
    fit_intercept: bool
    sample_weight: Data
    offset: Data
    l2: ByColumn
    l1: ByColumn
    lower: ByColumn
    upper: ByColumn
    standardize: bool | Literal["auto"]
    folds: Data
    inference: Kind | None
    validation: Data
    seed: int | None
    n_threads: int | None
    device: str
    callback: Callable[[Fit], object] | None
    progress: bool
    record_path: bool
    checkpoint: str | os.PathLike[str] | None

    def __post_init__(self) -> None:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function that takes a Fit; got {self.callback!r}")
        watched = self.callback is not None or self.validation is not None
        self._plan = options.make_plan(
            *(self.learning_rate, self.n_epochs, self.tol, self.method, self.batch_size),
            *(self.sampling, self.seed, watched),
        )
        self.fit_intercept = options.flag("fit_intercept", self.fit_intercept)
        self._target = Target(as_loss(self.loss))
        self._terms = PenaltyOptions(self.l2, self.l1, self.lower, self.upper)
        self._uniform, self._term = self._terms.before_columns(), self._terms.chosen_term
        if not (isinstance(self.standardize, str) and self.standardize == "auto"):
            self.standardize = options.flag("standardize", self.standardize)
        if self.n_threads is not None:
            options.whole_number("n_threads", self.n_threads)
        self._on_gpu = options.one_of("device", self.device, ("cpu", "cuda")) == "cuda"
        self._pair, self._share = _held_out(self.validation, self.offset)
        self._n_folds = self._checked_folds()
        if options.one_of("inference", self.inference, (None, "classic", "robust")):
            self._check_inference()
        self._saved = None if self.checkpoint is None else self._open_checkpoint(self.checkpoint)

    def _checked_folds(self) -> int:
        """How many to draw."""
        is_count = isinstance(self.folds, int | float | np.number)
        if self._term is None:
            if not (is_count or self.folds is None):
                raise ValueError('folds is for cross-validation: pass l1="cv" or l2="cv" too')
            self.folds = None
            return 0
        if self._on_gpu or is_cuda(self.X):
            raise ValueError("a penalty cannot be chosen on a GPU: give it a number")
        if self.checkpoint is not None or self._share:
            raise ValueError(
                "a penalty cannot be chosen with a checkpoint, or a fraction held out: choose it "
                "first, and then pass its value"
            )
        if not is_count:
            return 0
        count, self.folds = options.whole_number("folds", self.folds, least=2), None
        if count > MAX_FOLDS:
            raise ValueError(f"folds must be at most {MAX_FOLDS:,}; got {count}")
        return count

    def _check_inference(self) -> None:
        if type(self._target.loss) not in DISPERSIONS:
            raise ValueError(
                "inference is for the squared, logistic, Poisson, Gamma and Tweedie losses"
            )
        if self._plan.batch_size is not None or self.validation is not None or self.tol is None:
            raise ValueError(
                'inference needs the optimum: use method="batch" with a tol, and no validation'
            )
        if self._on_gpu or is_cuda(self.X):
            raise ValueError("inference does not run on a GPU")
        require_no_penalty(Penalty(l2=1.0) if self._term else self._uniform or NO_PENALTY)

    def _open_checkpoint(self, path: str | os.PathLike[str]) -> Checkpoint:
        if not is_files(self.X) or self.record_path:
            raise ValueError("checkpoint is for files from scan(), and cannot keep a recorded path")
        if self._pair is not None:
            raise ValueError("with a checkpoint, validation must be a fraction")
        init, loss = self.init, self._target.loss
        start = (init.coef, init.intercept) if isinstance(init, Fit) else init
        job = {"fit_intercept": self.fit_intercept, "weight": self.sample_weight, "init": start}
        more = {name: as_plain(value) for name, value in self._terms._asdict().items()}
        job, more = job | {"validation": self.validation}, more | {"offset": self.offset}
        job |= {name: value for name, value in more.items() if value is not None}
        job |= {} if loss.is_squared else {"loss": [repr(loss), loss]}
        job |= {"standardize": True} if self.standardize is True else {}
        saved = Checkpoint(path, self.X.identity | self._plan.identity | job)
        self.X = replace(self.X, **saved.kept)
        return saved


def require_no_penalty(penalty: Penalty) -> None:
    if penalty.has_l2 or penalty.has_corners:
        raise ValueError(
            "inference cannot be had with l1, l2, lower or upper: they pull the estimates away "
            "from what the rows say, so the errors would mislead"
        )


def _held_out(validation: Data, offset: Data) -> tuple[Given | None, float]:
    """The rows to judge by, or the share of X's to hold out."""
    if isinstance(validation, Scan):
        validation = validation, None
    if isinstance(validation, tuple | list) and len(validation) in (2, 3):
        X, y, *own = validation
        if (
            offset is not None
            and not own
            and not (is_files(X) or named_columns(offset, (), "offset"))
        ):
            raise ValueError("with an offset, validation must be (X, y, offset) or a fraction")
        return Given(X, y, None, own[0] if own else offset), 0.0
    if validation is not None and not options.is_share(validation):
        raise ValueError(
            f"validation must be (X, y), a scan or a fraction between 0 and 1; got {validation!r}"
        )
    return None, validation or 0.0

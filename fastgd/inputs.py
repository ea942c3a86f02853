"""From what the user passed as X and y to a source, and the rows held out from it."""

from dataclasses import dataclass
from typing import Any

from fastgd import options
from fastgd.arrays import column_names, is_cuda, is_dask, is_scan, select_columns
from fastgd.descent.state import Plan
from fastgd.errors import needs_extra
from fastgd.sources.base import Source
from fastgd.sources.memory import as_table, held_out_rows
from fastgd.sources.table import Table

_BATCH_ONLY = (
    'only method="batch" runs on Dask: each smaller step would wait for a round trip to the '
    "workers, and batch needs just one"
)


@dataclass
class Data:
    source: Source
    names: tuple[str, ...] | None
    held_out: Source | None = None
    encoding: dict[str, Any] | None = None
    report: dict[str, Any] | None = None


def open_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    validation: Any,
    plan: Plan,
    n_threads: int,
    device: str,
    checkpoint: Any,
    progress: bool,
) -> Data:
    is_pair = isinstance(validation, tuple | list) and len(validation) == 2
    share = 0.0 if validation is None or is_pair else validation
    if validation is not None and not is_pair and not (options.is_amount(share) and 0 < share < 1):
        raise ValueError(
            f"validation must be (X, y) or a fraction between 0 and 1; got {validation!r}"
        )
    on_cluster = X.scheduler is not None if is_scan(X) else is_dask(X)
    if on_cluster and plan.batch_size is not None:
        raise ValueError(_BATCH_ONLY)

    on_gpu = device == "cuda" or is_cuda(X)
    if on_gpu and (is_scan(X) or is_dask(X)):
        raise ValueError('device="cuda" takes arrays, not files or Dask collections')

    if is_scan(X):
        from fastgd.sources.files.survey import survey

        if y is not None or not isinstance(sample_weight, str | int | None):
            raise ValueError(
                "with scan, name the target in scan(), and give sample_weight as a column"
            )
        files = survey(X, sample_weight, share, plan.sampler.seed, n_threads, checkpoint, progress)
        data = Data(files, files.layout.feature_names, files.held_out, files.encoding, files.report)
    else:
        if share and (on_cluster or on_gpu):
            raise ValueError("on Dask or a GPU, validation must be (X, y), not a fraction")
        data = Data(open_arrays(X, y, sample_weight, n_threads, on_gpu), column_names(X))
        if share:
            assert isinstance(data.source, Table)
            data.source, data.held_out = held_out_rows(data.source, share, plan.sampler.seed)
    if is_pair:
        data.held_out = _open_held_out(data, validation[0], validation[1], n_threads)
    return data


def open_arrays(X: Any, y: Any, sample_weight: Any, n_threads: int, on_gpu: bool = False) -> Source:
    if on_gpu or is_cuda(X):
        with needs_extra("cuda", 'device="cuda"'):
            from fastgd.sources.cuda.table import CudaTable
        return CudaTable.of(X, y, sample_weight)
    if not is_dask(X):
        return as_table(X, y, sample_weight, n_threads)
    with needs_extra("dask", "fitting on Dask"):
        from fastgd.sources.distributed import summarise
    return summarise(X, y, sample_weight)


def _open_held_out(data: Data, X: Any, y: Any, n_threads: int) -> Source:
    try:
        held_out = open_arrays(select_columns(X, data.names), y, None, n_threads)
        held_out.require_finite()
        for what in ("columns", "targets"):
            got, wanted = getattr(held_out, f"n_{what}"), getattr(data.source, f"n_{what}")
            if got != wanted:
                raise ValueError(f"it has {got} {what} but the training data has {wanted}")
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    return held_out

"""The one way from what a user passed as X and y to a source."""

from fastgd.arrays import NO_TARGET, is_dask
from fastgd.errors import needs_extra
from fastgd.sources.base import Access, Given, Source
from fastgd.sources.frames import open_frame
from fastgd.sources.memory import open_memory
from fastgd.tables.scan import Scan, is_files, is_frame


def open_source(given: Given, access: Access) -> Source:
    X = given.X.to_frame() if is_dask(given.X) and hasattr(given.X, "to_frame") else given.X
    X = Scan(frame=X) if is_frame(X) else X
    is_lazy = is_dask(X.frame if isinstance(X, Scan) else X)
    if access.on_gpu and (is_files(X) or is_lazy or isinstance(X, Source)):
        raise ValueError('device="cuda" takes arrays, not files or Dask collections')
    if isinstance(X, Source):
        if any(each is not None for each in given[1:]) or access.held_out_share:
            raise ValueError(
                "a Source brings its own targets, weights, offsets, folds and held-out rows"
            )
        return X
    if is_files(X):
        with needs_extra("files", "reading files"):
            from fastgd.sources.survey import open_scan
        return open_scan(X, given, access)
    if given.y is None and not isinstance(X, Scan):
        raise ValueError(NO_TARGET)
    if is_lazy:
        with needs_extra("dask", "fitting on Dask"):
            from fastgd.sources.dask import open_dask
        return open_dask(given._replace(X=X), access)
    return open_frame(X, given, access) if isinstance(X, Scan) else open_memory(given, access)


def open_held_out(given: Given, fitted: Source, n_threads: int) -> Source:
    """Rows to judge a fit by, which must match those that it is fitted to."""
    access = Access(n_threads, target=fitted.target)
    access = access._replace(encoding=fitted.encoding, n_columns=fitted.n_columns)
    try:
        held_out = open_source(given, access)
        if held_out.block is not None:  # other sources check their rows as they open
            held_out.block.require_finite()
        is_matched = fitted.encoding is not None and held_out.encoding is not None
        for what in ("columns", "targets")[is_matched:]:
            got, wanted = getattr(held_out, f"n_{what}"), getattr(fitted, f"n_{what}")
            if got != wanted:
                raise ValueError(f"it has {got} {what} but the training data has {wanted}")
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    return held_out

"""The one way from what a user passed as X and y to a source."""

from fastgd.arrays import NO_TARGET, is_dask, is_scan, named_columns, select_columns
from fastgd.errors import needs_extra
from fastgd.sources.base import Access, Given, Source
from fastgd.sources.memory import open_memory


def open_source(given: Given, access: Access) -> Source:
    X = given.X
    if access.on_gpu and (is_scan(X) or is_dask(X) or isinstance(X, Source)):
        raise ValueError('device="cuda" takes arrays, not files or Dask collections')
    if is_scan(X):
        from fastgd.sources.survey import open_files

        return open_files(given, access)
    if isinstance(X, Source):
        if any(each is not None for each in given[1:]) or access.held_out_share:
            raise ValueError("a Source brings its own targets, weights, offsets and held-out rows")
        return X
    if given.y is None:
        raise ValueError(NO_TARGET)
    if is_dask(X):
        with needs_extra("dask", "fitting on Dask"):
            from fastgd.sources.dask import DaskSource
        return DaskSource(given, access)
    return open_memory(given, access)


def open_held_out(given: Given, fitted: Source, n_threads: int) -> Source:
    """Rows to judge a fit by, which must match those that it is fitted to."""
    try:
        own = named_columns(given.offset, (), "offset")
        given = given._replace(X=select_columns(given.X, fitted.names and [*fitted.names, *own]))
        held_out = open_source(given, Access(n_threads, target=fitted.target))
        if held_out.block is not None:  # other sources check their rows as they open
            held_out.block.require_finite()
        for what in ("columns", "targets"):
            got, wanted = getattr(held_out, f"n_{what}"), getattr(fitted, f"n_{what}")
            if got != wanted:
                raise ValueError(f"it has {got} {what} but the training data has {wanted}")
    except ValueError as error:
        raise ValueError(f"validation: {error}") from None
    return held_out

"""Cases that start processes of their own: start-up, files and Dask."""

from functools import partial

from benchmarks import contenders as run
from benchmarks import data, scripts, tables
from benchmarks.case import Case, new_case


def _processes():
    theirs = {"SGDRegressor": partial(run.script, code=scripts.SMALL_SKLEARN_FIT)}
    for label, cold in (("2000x12 warm", False), ("2000x12 first run", True)):
        ours = {"fastgd": partial(run.script, code=scripts.SMALL_FIT, cold=cold)}
        yield Case("start-up", label, 2000, lambda n: (), ours | theirs)
    ours = {"fastgd": partial(run.script, code=scripts.FILE_FIT)}
    pandas = {"pandas + LinearRegression": partial(run.script, code=scripts.PANDAS_FIT)}
    yield new_case("files", data.on_disk, 10_000_000, 23, ours | pandas, suffix="parquet")
    scanner = {"polars, only scanning": partial(run.script, code=scripts.POLARS_SCAN)}
    yield new_case("files", data.on_disk, 21_000_000, 23, ours | scanner, suffix="csv")
    contenders = {"fastgd": partial(run.script, code=scripts.LOGISTIC_FILE_FIT)} | scanner
    make = partial(data.on_disk, loss="logistic")
    yield new_case("files", make, 21_000_000, 23, contenders, "logistic", suffix="csv")
    dask_ml = partial(run.estimator, path="dask_ml.linear_model.LinearRegression", C=1e9)
    contenders = {
        "fastgd": partial(run.on_cluster, fit=run.solve),
        "dask-ml": partial(run.on_cluster, fit=dask_ml),
    }
    yield new_case("Dask", data.standard, 1_000_000, 20, contenders)
    dask_ml = partial(run.estimator, path="dask_ml.linear_model.LogisticRegression", C=1e9)
    contenders = {
        "fastgd": partial(run.on_cluster, fit=partial(run.solve, loss="logistic")),
        "dask-ml": partial(run.on_cluster, fit=dask_ml),
    }
    make = partial(data.drawn, data.standard, "logistic")
    yield new_case("Dask", make, 1_000_000, 20, contenders, "logistic", loss="logistic")


def _files_with_text():
    few, many = (1000, 300, 70, 25, 5), (98_600, 1000, 300, 75, 25)
    for levels, suffix, loss in (
        (few, "csv", ""),
        (few, "parquet", ""),
        (many, "parquet", "logistic"),
    ):
        ours = ["--loss", loss, "--l2", "1e-7"] if loss else []
        theirs = ["--loss_function", loss, "-b", "20"] if loss else []
        contenders = {
            "fastgd": partial(run.script, code=scripts.COMMAND_FIT.format(flags=ours)),
            "Vowpal Wabbit": partial(run.script, code=scripts.VOWPAL_WABBIT.format(flags=theirs)),
        }
        make = partial(tables.on_disk, levels=levels, loss=loss or "squared")
        notes = f"{sum(levels):,} levels", *filter(None, [loss])
        yield new_case("files with text", make, 10_000_000, 11, contenders, *notes, suffix=suffix)


def _files_of_other_shapes():
    for table, n, d, suffix, loss, l2 in (
        (data.sparse, 4_000_000, 20_000, "svm", "squared", 1e-6),
        (data.sparse, 200_000, 1_000_000, "svm", "logistic", 5e-6),
        (data.tf_idf, 2_000_000, 200_000, "svm", "logistic", 2.5e-6),
        (data.standard, 16_000_000, 3, "csv", "logistic", 0),
        (data.standard, 600_000, 200, "csv", "logistic", 0),
        (data.standard, 60_000, 2000, "csv", "squared", 0.01),
        (data.standard, 1000, 10_000, "csv", "squared", 0.01),
    ):
        ours = scripts.SHAPED_FILE_FIT.format(options={"loss": loss, "l2": l2})
        theirs = scripts.VOWPAL_WABBIT.format(flags=["--loss_function", loss, "-b", "20"])
        contenders = {
            "fastgd": partial(run.script, code=ours),
            "Vowpal Wabbit": partial(run.script, code=theirs),
        }
        make = partial(tables.numbers_on_disk, table=table, loss=loss)
        yield new_case("files of numbers", make, n, d, contenders, loss, suffix=suffix)


KINDS = _processes, _files_with_text, _files_of_other_shapes

"""The command line's flags."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

import fastgd
from fastgd import schedules
from fastgd.api import options
from fastgd.api.objective import LOSS_NAMES, as_loss
from fastgd.losses import Loss

SOLVE_FLAGS = (
    *("method", "learning_rate", "n_epochs", "tol", "batch_size", "sampling", "init", "seed"),
    *("fit_intercept", "sample_weight", "l2", "l1", "validation", "n_threads", "checkpoint"),
    *("loss", "offset", "lower", "upper", "standardize", "folds", "inference"),
)
SCAN_FLAGS = ("target", "features", "drop", "text", "missing", "scheduler")
READ_FLAGS = (
    "na",
    "separator",
    "decimal",
    "header",
    "date_format",
    "first_year",
    "encoding",
    "sheet",
)

_SCHEDULES: dict[str, Callable[..., schedules.LearningRate]] = {
    "inverse-time": schedules.InverseTime,
    "power": schedules.Power,
    "exponential": schedules.Exponential,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _ByColumn(argparse.Action):
    """Gathers a number, or a dict in which `...` stands for the columns that are not named."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        flags: argparse.Namespace,
        text: Any,
        flag: str | None = None,
    ) -> None:
        name, _, number = text.rpartition("=")
        try:
            value = number if number == "cv" and self.dest in ("l1", "l2") else float(number)
        except ValueError:
            raise argparse.ArgumentError(self, f"{number!r} is not a number") from None
        earlier = getattr(flags, self.dest, {})
        values = (earlier if isinstance(earlier, dict) else {...: earlier}) | {name or ...: value}
        setattr(flags, self.dest, value if list(values) == [...] else values)


def loss(text: str) -> Loss:
    try:
        return as_loss(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(
            str(error).replace("from fastgd.losses, or ", "")
        ) from None


def rate(text: str) -> str | schedules.LearningRate:
    name, *numbers = text.split(":")
    if name in _SCHEDULES:
        return _SCHEDULES[name](*map(float, numbers))
    return text if text == "auto" else float(text)


def tolerance(text: str) -> str | float | None:
    word = text.lower()
    return None if word == "none" else word if word == "auto" else float(text)


def folds(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="fastgd", description="Fit linear models to tables of any size.")
    top.add_argument("--version", action="version", version=f"fastgd {fastgd.__version__}")
    commands = top.add_subparsers(dest="command", required=True)
    shared: dict[str, Any] = {"argument_default": argparse.SUPPRESS}
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    files_help = "files, globs or folders: CSV, Parquet, Excel, Feather, JSON lines, LIBSVM or .npy"

    fit = commands.add_parser("fit", help="fit a model to files", **shared)
    fit.add_argument("files", nargs="*", default=[], help=files_help)
    fit.add_argument("--out", metavar="MODEL.json", help="where to save the model")
    fit.add_argument(
        "--plot", metavar="LOSS.png", help="where to save a picture of the loss by epoch"
    )
    add = fit.add_argument_group("columns, by name or by position from 0").add_argument
    add("--target", metavar="COLUMN", help="the column to predict (LIBSVM files have their own)")
    add("--features", **several, help="the columns to use (default: all others)")
    add("--drop", **several, help="columns to leave out")
    add("--text", **several, help="columns to take as levels, although they look like numbers")
    add("--missing", choices=["fill", "drop"], help="fill gaps (default), or drop their rows")
    add("--sample-weight", metavar="COLUMN", help="the column of row weights")
    add(
        "--offset", **several, help="a column to add to the scores; for 3 or more classes, one each"
    )
    add = fit.add_argument_group(
        "objective",
        "A VALUE is a number for all columns, or COLUMN=NUMBER for some. For one of --l2 and --l1, "
        "it may be cv, to choose the number by cross-validation.",
    ).add_argument
    add("--loss", type=loss, help=f"{LOSS_NAMES} (default: squared)")
    by_column: dict[str, Any] = {"action": _ByColumn, "metavar": "VALUE"}
    add("--l2", **by_column, help="the ridge penalty. This and the next three may be repeated.")
    add("--l1", **by_column, help="the lasso penalty")
    add("--lower", **by_column, help="the least that coefficients may be")
    add("--upper", **by_column, help="the most that coefficients may be")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="penalise numbers for each standard deviation (default: only under cv)",
    )
    add("--folds", type=folds, help="under cv: how many (default: 5), or the name of their column")
    add("--inference", choices=["classic", "robust"], help="find standard errors and p-values")
    add = fit.add_argument_group("descent").add_argument
    add("--method", choices=options.METHODS, help="default: batch")
    add(
        "--learning-rate",
        type=rate,
        metavar="RATE",
        help=f"auto (default), a number, or NAME:RATE:DECAY for {', '.join(_SCHEDULES)}",
    )
    add("--n-epochs", type=int, metavar="N", help="the most passes to make (default: 1000)")
    add("--tol", type=tolerance, help="auto (default), a relative excess, or none for every pass")
    add("--batch-size", type=int, metavar="N", help="rows per mini-batch (default: 256)")
    add("--sampling", choices=options.SAMPLINGS, help="default: shuffle")
    add("--init", metavar="START", help="zeros (default), random, or an earlier model's file")
    add("--fit-intercept", action=argparse.BooleanOptionalAction, help="default: yes")
    add(
        "--validation",
        nargs="+",
        metavar="FRACTION|FILE",
        help="stop early, by a share of the rows or by other files",
    )
    add("--seed", type=int, help="default: 0")
    add = fit.add_argument_group("running").add_argument
    add("--n-threads", type=int, metavar="N", help="default: all")
    add("--checkpoint", metavar="PATH", help="save progress here; the same command then resumes")
    add("--scheduler", metavar="ADDRESS", help="read the files on this Dask cluster")

    predict = commands.add_parser("predict", help="predict each row of files", **shared)
    predict.add_argument("model", help="a file saved by fit")
    predict.add_argument("files", nargs="+", help=files_help)
    predict.add_argument(
        "--out",
        metavar="FILE",
        help="a .csv, .csv.gz or .parquet file (default: CSV on standard output)",
    )

    predict.add_argument("--keep", **several, help="columns to copy to the output, such as an id")

    score = commands.add_parser("score", help="measure a model on files", **shared)
    score.add_argument("model", help="a file saved by fit")
    score.add_argument("files", nargs="+", help=files_help)
    score.add_argument("--target", metavar="COLUMN", help="the true values (default: as fitted)")
    score.add_argument("--sample-weight", metavar="COLUMN", help="the column of row weights")

    for command in (predict, score):
        either = command.add_mutually_exclusive_group().add_argument
        either("--offset", **several, help="the column to add to the scores (default: as fitted)")
        either("--no-offset", action="store_true", help="predict as if the offset were 0")

    for command in (fit, predict, score):
        command.add_argument("--json", action="store_true", help="print the summary as JSON")
        command.add_argument("--quiet", action="store_true", help="show no progress")
        add = command.add_argument_group(
            "reading (worked out from each file unless given)"
        ).add_argument
        add(
            "--na",
            nargs="+",
            action="extend",
            metavar="MARKER",
            help="more markers of a missing value",
        )
        add("--separator", type=lambda text: text.replace(r"\t", "\t"), metavar="CHARACTER")
        add("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
        add(
            "--header",
            action=argparse.BooleanOptionalAction,
            help="whether a row names the columns",
        )
        add("--date-format", metavar="FORMAT", help="how days are written, such as %%d/%%m/%%Y")
        add("--first-year", type=int, metavar="YEAR", help="the earliest that two digits can mean")
        add("--encoding", help="if not UTF-8, Latin-1, or UTF-16 with its mark")
        add("--sheet", metavar="NAME", help="of a workbook")
    return top

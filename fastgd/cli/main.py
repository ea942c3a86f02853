"""`fastgd fit`, `fastgd predict` and `fastgd score`."""

import io
import json
import math
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastgd
from fastgd.api.display import printable
from fastgd.api.objective import is_a_number
from fastgd.cli import arguments, messages, output, report

FAILED, NOT_CONVERGED, INTERRUPTED = 1, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    flags = vars(arguments.parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a column's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return {"fit": _fit, "predict": _predict, "score": _score}[flags["command"]](flags)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (ValueError, OSError, ImportError) as error:
        _complain(error)
        return FAILED
    except KeyboardInterrupt:
        _complain("interrupted")
        return INTERRUPTED


def _complain(cause: object, kind: str = "error") -> None:
    text = messages.with_flags(" ".join(str(cause).splitlines()))
    print(f"fastgd: {kind}:", printable(text), file=sys.stderr)


def _pick(flags: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: flags[name] for name in names if name in flags}


def _fit(flags: dict[str, Any]) -> int:
    paths, held_out = flags["files"], flags.get("validation", ())
    if held_out and is_a_number(held_out[0]):  # what follows a fraction is more files to fit
        paths, flags["validation"], held_out = [*paths, *held_out[1:]], float(held_out[0]), ()
    if not paths:
        raise ValueError("name the files to fit, before any flag that takes several values")
    files = fastgd.scan(paths, **_pick(flags, arguments.SCAN_FLAGS + arguments.READ_FLAGS))
    options, inputs = _pick(flags, arguments.SOLVE_FLAGS), list(files.paths)
    if held_out:
        options["validation"] = fastgd.scan(held_out, **_pick(flags, arguments.READ_FLAGS))
        if both := set(options["validation"].paths) & set(inputs):
            raise ValueError(f"{both.pop()} is both fitted and given to --validation")
        inputs += options["validation"].paths
    if options.get("init", "zeros") not in ("zeros", "random"):
        inputs.append(Path(options["init"]))
        options["init"] = fastgd.load(options["init"])
    output.require_distinct(_pick(flags, ["out", "checkpoint", "plot"]), inputs)
    draw = output.loss_plotter(flags["plot"]) if "plot" in flags else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastgd.ConvergenceWarning)
        warnings.simplefilter("always", fastgd.SeparationWarning)
        fit = fastgd.solve(files, progress="quiet" not in flags, **options)
    if "out" in flags:
        fit.save(flags["out"])
    if draw is not None:
        draw(fit)
    facts = report.as_dict(fit)
    print(json.dumps(facts) if "json" in flags else report.as_text(fit, facts))
    for warning in caught:
        if warning.category in (fastgd.SeparationWarning, UserWarning):
            _complain(warning.message, "warning")
    for warning in caught:
        if issubclass(warning.category, fastgd.ConvergenceWarning):
            _complain(warning.message)
            return NOT_CONVERGED
    return 0


def _score(flags: dict[str, Any]) -> int:
    files = fastgd.scan(flags["files"], **_pick(flags, ("target", *arguments.READ_FLAGS)))
    offset = 0 if "no_offset" in flags else flags.get("offset")
    measures = fastgd.load(flags["model"]).evaluate(files, None, flags.get("sample_weight"), offset)
    finite = {name: value if math.isfinite(value) else None for name, value in measures.items()}
    print(json.dumps(finite) if "json" in flags else report.measures_as_text(measures))
    return 0


def _predict(flags: dict[str, Any]) -> int:
    files = fastgd.scan(flags["files"], **_pick(flags, arguments.READ_FLAGS))
    output.require_distinct(_pick(flags, ["out"]), [*files.paths, Path(flags["model"])])
    fit = fastgd.load(flags["model"])
    predictor = fit.predictor(files, 0 if "no_offset" in flags else flags.get("offset"))
    chunks = predictor.on_files(files, flags.get("keep", ()))
    n_escaped = output.write_predictions(chunks, fit, flags.get("out"))
    counts = dict(predictor.counts) | ({"escaped": n_escaped} if n_escaped else {})
    outcome = "estimates" if (fit.encoding or {}).get("missing") == "fill" else "no prediction"
    text = (
        f"{counts['rows']:,} rows; {outcome} for {counts['missing']:,} with a missing value "
        f"and {counts['unseen']:,} with an unseen level"
    )
    if n_escaped:
        text += f"; {n_escaped:,} cells start with an added ' so as not to pass for formulas"
    print(
        json.dumps(counts) if "json" in flags else text,
        file=sys.stdout if "out" in flags else sys.stderr,
    )
    return 0

"""Fail if a fit takes more of what no clock affects: `python -m benchmarks.gate [--record]`.

For each case it counts the passes over the rows, the epochs, the peak bytes that NumPy allocates,
and the kernels that a first fit must compile. `gate.json` holds the expected counts.
"""

import argparse
import json
import multiprocessing
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import fastgd
from benchmarks import data, tables
from fastgd.kernels.compiling import _Dispatcher
from fastgd.progress import Progress

_EXPECTED = Path(__file__).with_suffix(".json")
# As a factor and a sum. Vector widths round differently, and libraries keep a little memory.
_ALLOWED = {"passes": (1.1, 0), "epochs": (1.1, 0), "bytes": (1.15, 200_000), "kernels": (1, 0)}


def _drawn(loss, make, n, d, **penalty):
    options = {"loss": loss.replace("softmax", "logistic"), **penalty}
    return partial(data.drawn, make, loss, n, d), options


CASES = {
    "small": (partial(data.raw, 2000, 12), {}),
    "tall": (partial(data.raw, 200_000, 30), {}),
    "sampled": (partial(data.raw, 30_000, 300), {}),
    "many targets": (partial(data.raw, 20_000, 50, n_targets=40), {}),
    "wide ridge": (partial(data.raw, 400, 8000), {"l2": 1e-3}),
    "wide lasso": (partial(data.few_effects, 400, 8000), {"l1": 0.1}),
    "wide l1 logistic": _drawn("logistic", data.few_effects, 600, 2000, l1=0.02),
    "square l2 logistic": _drawn("logistic", data.standard, 2000, 600, l2=0.01),
    "sparse": (partial(data.sparse, 50_000, 20_000), {"l2": 1e-4}),
    "levels": (partial(tables.frame, 50_000, 8, levels=(300, 20), loss="squared"), {"y": "y"}),
    "stochastic": (partial(data.raw, 100_000, 20), {"method": "stochastic"}),
    "mini-batch": (partial(data.neighbours, 20_000, 100), {"method": "minibatch"}),
    "cross-validation": (partial(data.few_effects, 50_000, 30), {"l1": "cv"}),
    "logistic": _drawn("logistic", data.raw, 200_000, 20),
    "softmax": _drawn("softmax", data.raw, 50_000, 20),
    "poisson": _drawn("poisson", data.raw, 200_000, 20),
    "median": _drawn("median", data.raw, 50_000, 10),
}


def count(name):
    """In a process that has not fitted anything yet."""
    make, options = CASES[name]
    fit = partial(fastgd.solve, *make(), n_threads=2, **options)
    with _counting(_Dispatcher, "compile") as compiled:
        if not (first := fit()).converged:
            raise RuntimeError(f"{name} did not converge")
    with _counting(Progress, "begin_pass") as passes:
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
    return {
        "passes": passes.call_count,
        "epochs": first.n_epochs,
        "bytes": peak,
        "kernels": compiled.call_count,
    }


def _counting(owner, method):
    return mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method))


def excesses(found, expected):
    return [
        f"{name}: {counts[what]:,} {what}, up from {expected[name][what]:,}"
        for name, counts in found.items()
        for what, (factor, more) in _ALLOWED.items()
        if counts[what] > factor * expected[name][what] + more
    ]


def _in_a_new_process(name):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(count, name).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="accept the counts as they are now")
    is_recording, found = parser.parse_args().record, {}
    for name in CASES:
        found[name] = _in_a_new_process(name)
        print(f"{name}: {found[name]}", flush=True)
    if is_recording:
        _EXPECTED.write_text(json.dumps(found, indent=2) + "\n", "utf-8")
    elif worse := excesses(found, json.loads(_EXPECTED.read_text("utf-8"))):
        sys.exit("\n".join([*worse, "If that is meant, run `python -m benchmarks.gate --record`."]))


if __name__ == "__main__":
    main()

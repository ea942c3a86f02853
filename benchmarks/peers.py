"""Time fastgd beside its peers: `python -m benchmarks.peers [PATTERN]`.

Each contender has a process of its own, so that no thread pool disturbs another. They take turns,
so that a noisy spell hits all of them, and each keeps its best time.
"""

import argparse
import multiprocessing
import re
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from benchmarks.cases import CASES, Case

_ROUNDS = 4
_SETTLE_SECONDS = 0.15  # idle thread pools spin for about a tenth of a second
_worker = {}


class Result(NamedTuple):
    case: Case
    seconds: dict[str, float]
    objectives: dict[str, float]

    @property
    def peers(self):
        return {name: s for name, s in self.seconds.items() if name not in ("fastgd", "read")}

    @property
    def best_peer(self):
        return min(self.peers, key=self.peers.get)

    @property
    def ratio(self):
        return self.seconds[self.best_peer] / self.seconds["fastgd"]

    @property
    def agrees(self):
        best = min(self.objectives[name] for name in self.peers)
        return self.objectives["fastgd"] - best <= self.case.agreement * abs(best)


def objective(case, table, answer):
    """What an answer is worth, worked out apart from every contender."""
    if not isinstance(answer, tuple):
        return answer
    (X, y), coef = table, np.asarray(answer[0], np.float64)
    blocks = range(0, X.shape[0], 2**16)
    errors = np.concatenate(
        [X[i : i + 2**16] @ coef + answer[1] - y[i : i + 2**16] for i in blocks]
    )
    penalty = (
        case.penalty.get("l2", 0) * (coef**2).sum() + case.penalty.get("l1", 0) * abs(coef).sum()
    )
    return float(np.mean(errors**2) + penalty)


def _prepare(index, name):
    warnings.simplefilter("ignore")
    case = CASES[index]
    table = case.data()
    _worker["call"] = call = case.contenders[name](*table)
    return objective(case, table, call())


def _time():
    """The best of as many calls as fit in a tenth of a second."""
    times = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        _worker["call"]()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(case):
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in case.contenders
        }
        warming = {
            name: pool.submit(_prepare, CASES.index(case), name) for name, pool in pools.items()
        }
        objectives = {name: future.result() for name, future in warming.items()}
        seconds = dict.fromkeys(pools, np.inf)
        for done in range(_ROUNDS):
            fastest = Result(case, seconds, objectives).peers
            for name, pool in pools.items():
                if done and seconds[name] > max(1, 2 * min(fastest.values())):
                    continue  # too slow to decide the ratio
                time.sleep(_SETTLE_SECONDS)
                seconds[name] = min(seconds[name], pool.submit(_time).result())
    return Result(case, seconds, objectives)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex for 'group label'")
    arguments = parser.parse_args()
    results = []
    for case in CASES:
        if re.search(arguments.pattern, f"{case.group} {case.label}"):
            results.append(result := compare(case))
            times = ", ".join(f"{name} {s * 1e3:.4g}" for name, s in result.seconds.items())
            verdict = "" if result.agrees else f"  DIFFERENT ANSWERS {result.objectives}"
            print(
                f"{case.group} {case.label}: {result.ratio:.1f}x  ({times} ms){verdict}", flush=True
            )
    return int(not all(result.agrees for result in results))


if __name__ == "__main__":
    sys.exit(main())

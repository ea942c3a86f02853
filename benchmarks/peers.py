"""Time fastgd beside its peers, check their answers, and write docs/performance.md's results.

Each contender has a process of its own, so that no thread pool disturbs another. They take turns,
so that a noisy spell hits all of them, and each keeps its best time.
"""

import argparse
import re
import sys
import tempfile
import time
from contextlib import ExitStack

import numpy as np

from benchmarks import glm, report
from benchmarks.cases import CASES
from benchmarks.contenders import row_weights
from benchmarks.worker import Worker, store_table

_ROUNDS = 3
_SETTLE_SECONDS = 0.12  # idle thread pools spin for about a tenth of a second


def objective(case, table, answer):
    """What an answer is worth, worked out apart from every contender."""
    if not isinstance(answer, tuple):
        return answer
    (X, y), coef = table, np.asarray(answer[0], np.float64)
    scores = np.asarray(X @ coef + answer[1])
    if case.loss != "squared":
        loss = glm.mean_loss(case.loss, scores, y)
    else:
        weights = row_weights(y) if "weighted" in case.label else None
        loss = np.average((scores - y) ** 2, weights=weights)
    l2, l1 = (case.penalty.get(name, 0) for name in ("l2", "l1"))
    return float(loss + l2 * (coef**2).sum() + l1 * abs(coef).sum())


def measure(case):
    """Each contender's best time, and whether fastgd's answer is as good as the best peer's."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        table_file = store_table(table := case.data(folder), folder)
        workers = {name: stack.enter_context(Worker()) for name in case.contenders}
        answers = {name: worker.prepare(case, name, table_file) for name, worker in workers.items()}
        worth = {name: objective(case, table, answer.result()) for name, answer in answers.items()}
        seconds = dict.fromkeys(workers, np.inf)
        for done in range(_ROUNDS):
            for name, worker in workers.items():
                if (
                    done
                    and name != "fastgd"
                    and seconds[name] > 2 * report.best_peer(seconds)[1] + 0.5
                ):
                    continue  # too slow to decide the ratio
                time.sleep(_SETTLE_SECONDS)
                seconds[name] = min(seconds[name], worker.best_time(0.1))
    best = report.best_peer(worth)[1]
    return seconds, worth["fastgd"] <= best + case.agreement * abs(best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    pattern = parser.parse_args().pattern
    wrong = []
    for name in (name for name in CASES if re.search(pattern, name)):
        seconds, agrees = measure(CASES[name])
        times = ", ".join(f"{who} {time * 1e3:.4g}" for who, time in seconds.items())
        print(f"{name}: {report.ratio(seconds):.1f}x ({times} ms)", flush=True)
        if agrees:
            report.record(name, seconds)
        else:
            wrong.append(name)
    if wrong:
        sys.exit(f"fastgd's answer was worse than a peer's in: {wrong}")


if __name__ == "__main__":
    main()

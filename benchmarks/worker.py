"""A process that holds one contender ready, so that rivals can take turns on a quiet machine."""

import copy
import multiprocessing
import pickle
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_held = {}


class Worker(ProcessPoolExecutor):
    """With a `checkout`, it imports fastgd from there."""

    def __init__(self, checkout=None):
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (checkout,))

    def prepare(self, case, contender, table_file):
        """A future for the answer of a first, untimed call."""
        return self.submit(_prepare, case.name, contender, table_file)

    def best_time(self, seconds):
        """The quickest of as many calls as fit in that time, and at least one."""
        return self.submit(_best_time, seconds).result()

    def __exit__(self, *exception):
        self.submit(_release)
        return super().__exit__(*exception)


def store_table(table, folder):
    path = Path(folder, "table.pickle")
    with path.open("wb") as file:
        pickle.dump(table, file, pickle.HIGHEST_PROTOCOL)
    return path


def _start(checkout):
    warnings.simplefilter("ignore")
    if checkout is not None:
        assert "fastgd" not in sys.modules
        sys.path.insert(0, str(checkout))


def _prepare(name, contender, table_file):
    from benchmarks.cases import CASES

    with table_file.open("rb") as file:
        table = copy.deepcopy(pickle.load(file))  # into memory that NumPy allocates, as a user's is
    _held["call"] = CASES[name].contenders[contender](*table)
    return _held["call"]()


def _best_time(seconds):
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        _held["call"]()
        times.append(time.perf_counter() - start)
    return min(times)


def _release():
    getattr(_held.pop("call", None), "close", lambda: None)()

"""A one-minute check with pytest-benchmark. With `--benchmark-disable` it runs each case once."""

import os

import numpy as np
import pytest

from benchmarks.cases import CASES

SHRINK = int(os.environ.get("FASTGD_BENCH_SHRINK", "20"))
KERNELS = ("gradient", "batch", "minibatch", "stochastic", "sparse stochastic", "predict")


def marked(case):
    return pytest.param(case, id=case.name, marks=[pytest.mark.kernel] * (case.group in KERNELS))


@pytest.mark.filterwarnings("ignore::fastgd.SeparationWarning")  # shrunken tables can be
@pytest.mark.benchmark(max_time=0.3)
@pytest.mark.parametrize("case", [marked(case) for case in CASES.values()])
def test_case(benchmark, case, tmp_path):
    run = case.contenders["fastgd"](*case.data(tmp_path, SHRINK))
    run()  # compile
    benchmark.group = case.group
    answer = benchmark(run)
    getattr(run, "close", lambda: None)()
    assert np.isfinite(answer[0] if isinstance(answer, tuple) else answer).all()

"""What asv tracks. Kernels compile in `setup`, so only `StartUp` times compilation."""

import os
import sys
import tempfile
from pathlib import Path

import fastgd  # asv's own build of it, found before the checkout joins the path

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import contenders, data, scripts
from benchmarks.cases import CASES

SHRINK = int(os.environ.get("FASTGD_BENCH_SHRINK", "5"))


class _Cases:
    """Parameters are the cases of one group; a benchmark is whoever does them."""

    param_names = ("case",)
    timeout, repeat, rounds = 300, (3, 10, 3.0), 1

    def __init_subclass__(cls, group=None):
        if group:
            cls.params = [name for name, case in CASES.items() if case.group == group]

    def setup(self, name):
        self.folder, self.case = tempfile.TemporaryDirectory(), CASES[name]
        self.table = self.case.data(
            self.folder.name, SHRINK * (4 if self.case.group.startswith("files") else 1)
        )
        self.run = self.case.contenders["fastgd"](*self.table)
        self.run()

    def teardown(self, name):
        self.folder.cleanup()

    def time_fastgd(self, name):
        self.run()


class _BesideReference(_Cases):
    def __init_subclass__(cls, **options):
        super().__init_subclass__(**options)

        def time_reference(self, name):
            self.case.contenders["reference"](*self.table)()

        time_reference.params = [
            name for name in cls.params if "reference" in CASES[name].contenders
        ]
        cls.time_reference = time_reference


class Gradient(_BesideReference, group="gradient"): ...


class Batch(_BesideReference, group="batch"): ...


class Minibatch(_BesideReference, group="minibatch"): ...


class Stochastic(_BesideReference, group="stochastic"): ...


class SparseStochastic(_Cases, group="sparse stochastic"): ...


class Optimum(_Cases, group="optimum"): ...


class Lasso(_Cases, group="lasso"): ...


class Shapes(_Cases, group="shapes"): ...


class SparseProducts(_Cases, group="sparse products"): ...


class ChosenSteps(_Cases, group="auto by steps"): ...


class Forms(_Cases, group="forms"): ...


class Classifier(_Cases, group="classifier"): ...


class CrossValidation(_Cases, group="cross-validation"): ...


class SparseOptimum(_Cases, group="sparse optimum"): ...


class LogisticGradient(_BesideReference, group="logistic gradient"): ...


class Logistic(_Cases, group="logistic"): ...


class SparseLogistic(_Cases, group="sparse logistic"): ...


class Softmax(_Cases, group="softmax"): ...


class Poisson(_Cases, group="poisson"): ...


class Median(_Cases, group="median"): ...


class Frames(_Cases, group="frames"): ...


class FilesWithText(_Cases, group="files with text"): ...


class Estimator(_Cases, group="estimator"): ...


class PartialFit(_Cases, group="partial_fit"): ...


class Predict(_Cases, group="predict"): ...


class Files(_Cases, group="files"): ...


class Auto:
    """Passes and memory on the way to the optimum."""

    params = (["batch", "minibatch", "stochastic"], [20, 300])
    param_names = ("method", "columns")
    timeout = 300

    def setup(self, method, d):
        self.table = data.raw(100_000_000 // d // SHRINK, d)

    def track_epochs(self, method, d):
        return fastgd.solve(*self.table, method=method).n_epochs

    track_epochs.unit = "epochs"

    def peakmem_solve(self, method, d):
        fastgd.solve(*self.table, method=method)


class Threads:
    params = (["batch", "minibatch", "stochastic"], [1, 2, 4, 16])
    param_names = ("method", "threads")
    timeout = 300

    def setup(self, method, n_threads):
        if n_threads > os.cpu_count():
            raise NotImplementedError  # asv's way to skip
        table = data.standard(1_000_000 // SHRINK, 130)
        self.run = contenders.epochs(*table, method=method, batch_size=1024, n_threads=n_threads)
        self.run()

    def time_epochs(self, method, n_threads):
        self.run()


class StartUp:
    timeout, number, repeat, rounds, warmup_time = 300, 1, 3, 1, 0

    def setup(self):
        contenders.script(code=scripts.SMALL_FIT)()

    def timeraw_import(self):
        return "import fastgd"

    def time_warm_script(self):
        contenders.script(code=scripts.SMALL_FIT)()

    def time_cold_script(self):
        contenders.script(code=scripts.SMALL_FIT, cold=True)()

"""Every benchmark, defined once for asv, pytest-benchmark, and comparing commits or peers."""

from dataclasses import replace
from functools import partial
from itertools import product

from benchmarks import choosing, close_cases, data, glm, process_cases, tables
from benchmarks import contenders as run
from benchmarks.case import F4, F8, Case, beside_reference, from_sklearn, new_case

OURS, THEIRS = "fastgd.SGDRegressor", "sklearn.linear_model.SGDRegressor"


def _rows(d, dtype, most):
    """Enough rows for about 300 MB, far more than a CPU cache."""
    return int(float(f"{min(most, 300_000_000 // ((d + 1) * (8 if dtype == F8 else 4))):.1g}"))


def _gradients():
    contenders = beside_reference(run.gradient) | {"JAX": run.jax_gradient, "read": run.read_once}
    layouts = [(d, {"dtype": dtype}) for dtype in (F8, F4) for d in (1, 3, 7, 17, 33, 130, 1000)]
    for d, layout in [*layouts, (5000, {}), (7, {"order": "F"}), (130, {"order": "F"})]:
        n = _rows(d, layout.get("dtype", F8), 40_000_000)
        yield new_case("gradient", data.standard, n, d, contenders, agreement=1e-2, **layout)


def _batches():
    for n, d, n_epochs in ((50, 1, 1000), (2000, 12, 1000), (1_000_000, 33, 3)):
        contenders = beside_reference(run.epochs, learning_rate=0.01, n_epochs=n_epochs)
        yield new_case("batch", data.standard, n, d, contenders, f"{n_epochs} epochs")


def _stochastic():
    # scikit-learn halves the squared loss, so the same step takes twice the rate.
    same = {"learning_rate": "constant", "eta0": 2 * run.RATE, "max_iter": run.EPOCHS, "tol": None}
    ours = partial(run.epochs, method="stochastic")
    contenders = {
        "fastgd": ours,
        "SGDRegressor": from_sklearn("SGDRegressor", penalty=None, **same),
    }
    yield new_case(
        "stochastic", data.standard, 2000, 12, beside_reference(ours) | contenders, agreement=0.05
    )
    for d, dtype in ((1, F8), (7, F4), (33, F8), (130, F4), (130, F8), (1000, F4), (1000, F8)):
        yield new_case(
            "stochastic",
            data.standard,
            _rows(d, dtype, 4_000_000),
            d,
            contenders,
            agreement=0.05,
            dtype=dtype,
        )
    contenders = {
        "fastgd": partial(ours, l2=1e-4),
        "SGDRegressor": from_sklearn("SGDRegressor", **same),
    }
    for d in (10_000, 1_000_000):
        yield new_case(
            "sparse stochastic",
            data.sparse,
            500_000,
            d,
            contenders,
            agreement=0.05,
            penalty={"l2": 1e-4},
        )


def _minibatches():
    layouts = [
        (1, F8, 1024),
        (3, F4, 64),
        (17, F4, 16),
        (17, F8, 256),
        (130, F8, 16),
        (130, F4, 1024),
    ]
    for d, dtype, size in [
        *layouts,
        (1000, F8, 16),
        (1000, F4, 128),
        (1000, F8, 1024),
        (33, F8, 65536),
    ]:
        contenders = beside_reference(run.epochs, method="minibatch", batch_size=size)
        contenders["JAX"] = partial(run.jax_epochs, batch_size=size)
        n = _rows(d, dtype, max(1_000_000, min(size, 400) * 10_000))
        yield new_case(
            "minibatch", data.standard, n, d, contenders, f"by {size}", agreement=0.05, dtype=dtype
        )
    pairs = beside_reference(run.epochs, method="minibatch", batch_size=2)
    yield new_case("minibatch", data.standard, 20_000, 12, pairs, "by 2")


def _optima():
    direct = {"fastgd": run.solve, "normal equations": run.normal_equations}
    direct["intelex"] = partial(run.estimator, path="sklearnex.linear_model.LinearRegression")
    ridge = {"Ridge": from_sklearn("Ridge", alpha=1e-9)}
    glum = {"glum": partial(run.estimator, path="glum.GeneralizedLinearRegressor", alpha=0)}
    for n, d in ((2_000_000, 20), (1_000_000, 100), (100_000, 1000)):
        yield new_case("optimum", data.raw, n, d, direct | ridge | glum)
    for n, d in ((50_000_000, 1), (300_000, 300)):
        yield new_case("optimum", data.raw, n, d, direct)
    yield new_case("optimum", data.raw, 2_000_000, 20, direct, order="F")
    yield new_case("optimum", data.raw, 1_000_000, 50, direct, dtype=F4)
    yield new_case("optimum", partial(data.raw, n_targets=8), 1_000_000, 33, direct, "8 targets")
    yield new_case("optimum", data.frame, 1_000_000, 33, {"fastgd": run.solve} | ridge, "pandas")
    weighted = {"fastgd": run.weighted_solve, "Ridge": partial(ridge["Ridge"], weighted=True)}
    yield new_case("optimum", data.raw, 1_000_000, 33, weighted, "weighted")
    yield Case("optimum", "nycflights13", 327_346, data.flights, {"fastgd": run.solve} | ridge)
    small = {"fastgd": run.solve, "LinearRegression": from_sklearn("LinearRegression")}
    for n, d in ((50, 3), (2000, 12)):
        yield new_case("optimum", data.raw, n, d, small)


def _penalised():
    contenders = {"fastgd": partial(run.solve, l1=0.02), "Lasso": from_sklearn("Lasso", alpha=0.01)}
    for n, d in ((1_000_000, 20), (200_000, 300)):
        yield new_case("lasso", data.standard, n, d, contenders, penalty={"l1": 0.02})

    def ridge(X, y, solver):
        return from_sklearn("Ridge", alpha=1e-5 * len(y), solver=solver, tol=1e-5)(X, y)

    contenders = {"fastgd": partial(run.solve, l2=1e-5)}
    contenders |= {solver: partial(ridge, solver=solver) for solver in ("sparse_cg", "lsqr", "sag")}
    for d in (1000, 50_000, 1_000_000):
        yield new_case("sparse optimum", data.sparse, 300_000, d, contenders, penalty={"l2": 1e-5})


def _other_losses():
    def case(loss, n, d, peers, *notes, make=data.raw, group=None, **penalty):
        contenders = {"fastgd": partial(run.solve, loss=loss, **penalty)}
        contenders |= {name: partial(glm.peer, name=name, loss=loss, **penalty) for name in peers}
        options = {"agreement": 1e-6, "penalty": penalty, "loss": loss}
        return new_case(
            group or loss, partial(data.drawn, make, loss), n, d, contenders, *notes, **options
        )

    shared, sizes = (
        ["newton-cholesky", "lbfgs", "glum"],
        [(1_000_000, 20), (1_000_000, 140), (100_000, 1000)],
    )
    everyone = [*shared, "intelex", "liblinear", "Snap ML", "statsmodels"]
    for n, d in [(2000, 12), *sizes]:  # the last three peers take minutes on the larger tables
        yield case("logistic", n, d, everyone if d <= 20 else everyone[:4])
    for n, d in [sizes[0], (200_000, 700)]:
        yield case("poisson", n, d, [*shared, "statsmodels"][: 4 if d <= 20 else 3])
    yield case("softmax", 200_000, 50, ["newton-cholesky", "lbfgs", "intelex"])
    yield case("median", 300_000, 20, ["statsmodels"])
    for name, size, peers in (
        ("l2", 2.5e-6, ["newton-cg", "lbfgs", "liblinear", "Snap ML"]),
        ("l2", 2.5e-7, ["newton-cg", "liblinear", "Snap ML"]),
        ("l1", 5e-6, ["liblinear", "newton-cd"]),
    ):
        options = {"make": data.tf_idf, "group": "sparse logistic", name: size}
        yield case("logistic", 200_000, 200_000, peers, f"{name}={size:g}", **options)
    contenders = beside_reference(run.gradient, loss="logistic") | {"read": run.read_once}
    for d in (3, 7, 17, 130):
        make = partial(data.drawn, data.standard, "logistic")
        yield new_case("logistic gradient", make, _rows(d, F8, 40_000_000), d, contenders)


def _frames():
    def case(n, levels, loss, contenders, *notes):
        make = partial(tables.frame, levels=levels, loss=loss)
        notes = f"{sum(levels):,} levels", *notes
        return new_case("frames", make, n, 6 + len(levels), contenders, *notes, agreement=1e-6)

    for loss in ("squared", "poisson"):
        both = {"fastgd": tables.solve, "glum": tables.glum}
        contenders = {name: partial(job, loss=loss) for name, job in both.items()}
        yield case(1_000_000, (1000, 150, 50), loss, contenders, loss)
    contenders = {"fastgd": tables.solve, "pyfixest": tables.pyfixest}
    yield case(3_000_000, (100_000, 5000, 20), "squared", contenders)
    contenders = {"fastgd": tables.predict_row, "Pipeline": tables.sklearn_predict_row}
    yield case(2000, (5,) * 20, "squared", contenders, "predicting a dict")


def _both_classes(job, **options):
    return {
        "fastgd": partial(job, path=OURS, **options),
        "SGDRegressor": partial(job, path=THEIRS, **options),
    }


def _estimators():
    for n, d in ((1000, 10), (1_000_000, 20)):
        yield new_case(
            "estimator",
            data.standard,
            n,
            d,
            _both_classes(run.estimator),
            "default",
            agreement=1e-3,
        )
    named = {"eta0": 0.001, "max_iter": 3, "tol": None}
    for make, n, d, note, options in (
        (data.standard, 1_000_000, 20, "l2", {}),
        (data.standard, 200_000, 130, "huber l1", {"loss": "huber", "penalty": "l1"}),
        (data.standard, 30_000, 1000, "averaged", {"average": True}),
        (data.sparse, 300_000, 100_000, "sparse l2", {}),
        (data.sparse, 300_000, 100_000, "sparse elasticnet", {"penalty": "elasticnet"}),
    ):
        contenders = _both_classes(run.estimator, **named, **options)
        yield new_case("estimator", make, n, d, contenders, "invscaling", note, agreement=0.2)
    for make, n, d, chunk, options in (
        (data.standard, 500_000, 32, 10_000, {}),
        (data.standard, 200_000, 32, 1000, {"eta0": 0.001}),
        (data.standard, 500, 32, 1, {}),
        (data.standard, 20_000, 500, 1000, {}),
        (data.standard, 2000, 5000, 1000, {}),
        (data.standard, 500, 1000, 1, {"eta0": 0.001}),
        (data.sparse, 500, 100_000, 1, {"eta0": 0.001}),
    ):
        notes = ["sparse"] * (make is data.sparse) + [
            "invscaling" if options else "default",
            f"by {chunk}",
        ]
        contenders = _both_classes(run.stream, chunk=chunk, **options)
        yield new_case("partial_fit", make, n, d, contenders, *notes, agreement=0.2)


def _classifiers():
    def both(name, job=run.estimator, **options):
        ours, theirs = f"fastgd.{name}", f"sklearn.linear_model.{name}"
        return {
            "fastgd": partial(job, path=ours, **options),
            name: partial(job, path=theirs, **options),
        }

    def case(make, n, d, contenders, note, loss, agreement=0.2):
        table = partial(data.drawn, make, "softmax" if loss == "classes" else "logistic", k=10)
        return new_case("classifier", table, n, d, contenders, note, agreement=agreement, loss=loss)

    named = {"learning_rate": "invscaling", "eta0": 0.01, "max_iter": 3, "tol": None}
    steps = both("SGDClassifier", **named)
    yield case(data.standard, 1_000_000, 20, steps, "invscaling", "hinge")
    yield case(data.sparse, 300_000, 100_000, steps, "sparse invscaling", "hinge")
    classes = both("SGDClassifier", n_jobs=2, **named)
    yield case(data.standard, 300_000, 50, classes, "invscaling 10 classes", "classes")
    yield case(data.standard, 1_000_000, 20, both("SGDClassifier"), "default", "hinge", 1e-4)
    for make, n, d, note in (
        (data.sparse, 20_000, 50_000, "sparse default"),
        (data.sparse, 50_000, 5000, "sparse default"),
        (data.tf_idf, 50_000, 100_000, "TF-IDF default"),
        (data.standard, 1000, 1000, "default"),
        (data.neighbours, 1000, 1000, "correlated default"),
    ):
        yield case(make, n, d, both("SGDClassifier"), note, "hinge")
    # Both separate these rows, so only a penalty that they share tells their answers apart.
    long_rows = case(data.standard, 100, 5000, both("SGDClassifier", alpha=1e-4), "alpha", "hinge")
    yield replace(long_rows, penalty={"l2": 1e-4 / 2})
    for n, d in ((1000, 10), (1_000_000, 20), (1000, 10_000)):
        exact = both("LogisticRegression")
        yield case(
            data.standard, n, d, exact, "LogisticRegression", "logistic", 1e-4 if n > d else 0.2
        )
    rows = both("SGDClassifier", run.stream, chunk=1, classes=(0, 1))
    yield case(data.standard, 5000, 32, rows, "default by 1", "hinge")


def _paths():
    lasso = {"fastgd": choosing.path, "LassoCV": choosing.lasso_cv}
    ridge = {"fastgd": partial(choosing.path, penalty="l2"), "RidgeCV": choosing.ridge_cv}
    logistic = {
        "fastgd": partial(choosing.path, penalty="l2", loss="logistic"),
        "LogisticRegressionCV": choosing.logistic_cv,
    }
    classes = partial(data.drawn, data.standard, "logistic")
    for make, n, d, contenders, note in (
        (data.few_effects, 500, 10, lasso, "lasso"),
        (data.few_effects, 500_000, 100, lasso, "lasso"),
        (data.few_effects, 500, 20_000, lasso | {"adelie": choosing.adelie}, "lasso"),
        (data.standard, 500_000, 100, ridge, "ridge"),
        (data.standard, 500, 20_000, ridge, "ridge"),
        (classes, 200_000, 50, logistic, "logistic l2"),
        (data.few_effects, 1000, 1000, lasso, "lasso"),
        (data.standard, 200, 2000, ridge, "ridge"),
        (data.standard, 1000, 1000, ridge, "ridge"),
        (classes, 200, 2000, logistic, "logistic l2"),
        (classes, 1000, 1000, logistic, "logistic l2"),
    ):
        yield new_case("cross-validation", make, n, d, contenders, note, agreement=2e-3)


def _standard_errors():
    for loss, kind in product(("squared", "logistic", "poisson"), ("classic", "robust")):
        make = data.raw if loss == "squared" else partial(data.drawn, data.raw, loss)
        jobs = {"fastgd": choosing.errors, "statsmodels": choosing.statsmodels_errors}
        contenders = {name: partial(job, loss=loss, inference=kind) for name, job in jobs.items()}
        yield new_case("standard errors", make, 300_000, 20, contenders, loss, kind, agreement=1e-6)
        if (loss, kind) == ("squared", "classic"):
            yield new_case("standard errors", make, 300, 5, contenders, loss, kind, agreement=1e-6)


def _predictions():
    contenders = {"fastgd": run.predict, "LinearRegression": run.sklearn_predict}
    for n, d in ((2000, 12), (2_000_000, 17), (300_000, 130)):
        yield new_case("predict", data.standard, n, d, contenders)
    many = partial(data.standard, n_targets=200)
    yield new_case("predict", many, 100_000, 100, contenders, "200 targets")


_KINDS = (
    _gradients,
    _batches,
    _minibatches,
    _stochastic,
    _optima,
    _penalised,
    *close_cases.KINDS,
    _other_losses,
    _frames,
    _estimators,
    _classifiers,
    _paths,
    _standard_errors,
    _predictions,
)
IN_PROCESS = {case.name: case for kind in _KINDS for case in kind()}
CASES = IN_PROCESS | {case.name: case for kind in process_cases.KINDS for case in kind()}

"""Shapes and calls on which a peer has been ahead, or close behind."""

from functools import partial
from itertools import product

from benchmarks import contenders as run
from benchmarks import data, shapes
from benchmarks.case import beside_reference, from_sklearn, new_case


def _wide():
    def ridge(make, n, d, alpha, *notes):
        contenders = {
            "fastgd": lambda X, y: run.solve(X, y, l2=alpha / len(y)),
            "Ridge": from_sklearn("Ridge", alpha=alpha or 1e-9),
        }
        return new_case("shapes", make, n, d, contenders, *notes, penalty={"l2": alpha / n})

    for n, d in ((300, 1500), (2000, 20_000)):
        yield ridge(data.standard, n, d, 1.0, "ridge")
        yield ridge(data.raw, n, d, 1.0, "ridge raw")
    yield ridge(data.neighbours, 20_000, 3000, 0, "correlated")
    yield ridge(data.standard, 3000, 1000, 0)
    yield ridge(partial(data.standard, n_targets=200), 100_000, 100, 0, "200 targets")
    yield ridge(data.standard, 1000, 1000, 1.0, "ridge")
    yield ridge(partial(data.standard, n_targets=50), 500, 5000, 0.5, "ridge 50 targets")
    for n, d, l2 in ((12_000, 3000, 0.0), (1000, 20_000, 0.01)):
        peer = from_sklearn("Ridge", alpha=l2 * n or 1e-9, solver="sparse_cg", tol=1e-7)
        contenders = {"fastgd": partial(run.solve, l2=l2), "sparse_cg": peer}
        yield new_case("shapes", data.standard, n, d, contenders, f"l2={l2:g}", penalty={"l2": l2})

    def lasso(make, n, d, l1, *notes, libraries=("skglm",), loss="squared"):
        contenders = {
            "fastgd": partial(run.solve, l1=l1, loss=loss.replace("huber", "huber:1"))
        } | {
            name.split(".")[0]: partial(shapes.lasso, l1=l1, library=name, loss=loss)
            for name in libraries
        }
        options = {"penalty": {"l1": l1}, "loss": loss, "agreement": 1e-6}
        return new_case("shapes", make, n, d, contenders, *notes, f"l1={l1}", **options)

    everyone = "skglm", "celer", "sklearn.linear_model"
    for l1 in (0.4, 0.04):  # a tenth and a hundredth of the largest that is of any use
        yield lasso(data.few_effects, 500, 20_000, l1, libraries=everyone)
    for n, d in ((2000, 3000), (1000, 1000), (5000, 500)):
        yield lasso(data.few_effects, n, d, 0.04, libraries=everyone)
    yield lasso(data.standard, 15_000, 500, 0.01, "many effects", libraries=everyone)
    yield lasso(data.sparse, 20_000, 50_000, 1e-3, "sparse")
    yield lasso(data.sparse, 2000, 1000, 0.01, "sparse", libraries=everyone[::2])
    classes = partial(data.drawn, data.few_effects, "logistic")
    for n, d in ((200, 5000), (1000, 1000), (2000, 10_000), (5000, 500)):
        yield lasso(classes, n, d, 0.015, "logistic", loss="logistic", libraries=everyone[::2])
    words = partial(data.drawn, data.sparse, "logistic")
    yield lasso(
        words, 2000, 1000, 1e-3, "sparse", "logistic", loss="logistic", libraries=everyone[::2]
    )
    counts = partial(data.drawn, data.few_effects, "poisson")
    yield lasso(counts, 1000, 1000, 0.05, "poisson", loss="poisson", libraries=everyone[::2])
    for n, d in ((100, 1000), (400, 400), (2000, 100)):
        yield lasso(data.few_effects, n, d, 0.05, "huber", loss="huber")
    contenders = {"fastgd": partial(run.solve, lower=0), "nnls": shapes.non_negative}
    yield new_case("shapes", data.few_effects, 1000, 1000, contenders, "non-negative")


def _with_l2():
    def case(loss, make, n, d, rows_worth, *notes):
        l2 = rows_worth / n
        if loss == "poisson":
            name, options, solvers = "PoissonRegressor", {"alpha": l2}, ["lbfgs", "newton-cholesky"]
        else:
            name, options, solvers = (
                "LogisticRegression",
                {"alpha": 2 * rows_worth},
                ["lbfgs", "newton-cg"],
            )
        contenders = {
            "fastgd": partial(run.solve, loss=loss.replace("softmax", "logistic"), l2=l2)
        } | {
            solver: partial(shapes.at_its_best, name=name, solver=solver, **options)
            for solver in solvers
        }
        table, options = partial(data.drawn, make, loss), {"penalty": {"l2": l2}, "loss": loss}
        return new_case(
            "shapes", table, n, d, contenders, *notes, loss, "l2", agreement=1e-6, **options
        )

    for n, d in ((200, 5000), (1000, 1000)):
        yield case("logistic", data.neighbours, n, d, 0.5)
        yield case("softmax", data.standard, n, d, 5)
    yield case("softmax", data.neighbours, 200, 5000, 5, "correlated")
    yield case("logistic", data.standard, 5000, 500, 5)
    for n, d in ((1000, 1000), (5000, 500)):
        yield case("poisson", data.standard, n, d, 10)


def _other_calls():
    contenders = beside_reference(run.gradient)
    for n, d in ((200, 50_000), (7000, 5000)):
        yield new_case("shapes", data.standard, n, d, contenders, "gradient", order="F")
    for d in (2, 400):
        contenders = {
            "fastgd": shapes.minimize,
            "L-BFGS-B": partial(shapes.minimize, by_scipy=True),
        }
        yield new_case("shapes", data.standard, 1000, d, contenders, "minimize")


def _sparse_products():
    for make, d, *notes in (
        (data.sparse, 10_000),
        (data.sparse, 1_000_000),
        (data.sparse_by_columns, 10_000, "CSC"),
    ):
        contenders = {"fastgd": run.gradient, "SciPy": shapes.scipy_gradient}
        yield new_case("sparse products", make, 500_000, d, contenders, *notes, "gradient")
        by_scipy = partial(shapes.sparse_predict, by_scipy=True)
        contenders = {"fastgd": shapes.sparse_predict, "SciPy": by_scipy}
        yield new_case("sparse products", make, 500_000, d, contenders, *notes, "predict")


def _automatic_steps():
    for (n, d), method in product(
        ((1_000_000, 20), (200_000, 200), (50_000, 1000)), ("minibatch", "stochastic")
    ):
        contenders = {
            "fastgd": partial(run.solve, method=method),
            "SGDRegressor": from_sklearn("SGDRegressor"),
        }
        yield new_case("auto by steps", data.standard, n, d, contenders, method, agreement=3e-3)
    contenders = {
        "fastgd": partial(run.solve, method="stochastic"),
        "SGDRegressor": from_sklearn("SGDRegressor", eta0=1e-3),  # its default rate diverges
    }
    yield new_case(
        "auto by steps", data.neighbours, 50_000, 1000, contenders, "correlated", agreement=3e-3
    )


def _forms():
    for form in ("validation", "polars", "mixed pandas", "view"):
        contenders = {
            "fastgd": partial(shapes.in_form, form=form),
            "a plain array": partial(shapes.in_form, form="plain"),
        }
        yield new_case("forms", data.standard, 1_000_000, 33, contenders, form)


KINDS = _wide, _with_l2, _other_calls, _sparse_products, _automatic_steps, _forms

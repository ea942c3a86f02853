import ast
import inspect
from graphlib import TopologicalSorter
from pathlib import Path

import fastgd

PACKAGE = Path(fastgd.__file__).parent
# From the bottom up. Everything else is a front end.
LAYERS = [
    {
        "errors",
        "arrays",
        "coded",
        "folds",
        "forks",
        "scattered",
        "schedules",
        "storage",
        "progress",
    },
    {"kernels"},
    {"losses", "penalty", "targets"},
    {"blocks", "tables"},
    {"sources"},
    {"solvers"},
]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imported_names(module):
    """Those for annotations and those inside functions too."""
    for node in ast.walk(MODULES[module]):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_modules(module):
    names = [name[7:] for name in imported_names(module) if name.startswith("fastgd.")]
    owners = [name.rpartition(".")[0] for name in names if name not in MODULES]
    return {*names, *owners, *(f"{owner}.__init__" for owner in owners)} & MODULES.keys()


def height(module):
    top = module.split(".")[0]
    return next((i for i, layer in enumerate(LAYERS) if top in layer), len(LAYERS))


def test_imports_point_down():
    pairs = [(module, other) for module in MODULES for other in imported_modules(module)]
    assert len(pairs) > len(MODULES)
    assert [(module, other) for module, other in pairs if height(other) > height(module)] == []


def test_there_are_no_import_cycles():
    order = TopologicalSorter({module: imported_modules(module) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_solvers_know_no_kind_of_source_or_block():
    kinds = {"Dense", "Sparse", "Coded", "CudaBlock", "MemorySource", "FileSource", "DaskSource"}
    solvers = [module for module in MODULES if module.startswith("solvers.")]
    assert not {name.split(".")[-1] for each in solvers for name in imported_names(each)} & kinds


def test_the_reference_uses_no_kernel():
    assert not [
        name
        for module in ("reference.descent", "reference.formulas")
        for name in imported_names(module)
        if "kernels" in name or "numba" in name
    ]


def test_public_signatures_can_be_inspected():
    """Annotations are evaluated then, so each name in them must exist."""
    public = [getattr(fastgd, name) for name in (*fastgd.__all__, *fastgd._OPTIONAL)]
    members = [member for each in public for _, member in inspect.getmembers(each)]
    functions = [each for each in public + members if inspect.isfunction(each)]
    assert {fastgd.solve, fastgd.Fit.predict, fastgd.SGDRegressor.fit} <= set(functions)
    for function in functions:
        inspect.signature(function)

import ast
from pathlib import Path

import fastgd

PACKAGE = Path(fastgd.__file__).parent
# From the bottom up. Everything else is a front end.
LAYERS = [
    {"errors", "arrays", "schedules", "storage", "progress", "lazy"},
    {"kernels"},
    {"sources"},
    {"descent"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def height(name):
    return next((i for i, layer in enumerate(LAYERS) if name in layer), len(LAYERS))


def test_imports_point_down():
    upward = [
        (path.name, name)
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name.startswith("fastgd.")
        and height(name.split(".")[1]) > height(path.relative_to(PACKAGE).with_suffix("").parts[0])
    ]
    assert upward == []


def test_the_reference_uses_no_kernel():
    assert not [
        name for name in imports(PACKAGE / "reference.py") if "kernels" in name or "numba" in name
    ]

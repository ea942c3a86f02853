"""The manual's examples and the notebooks run."""

import re
import shlex
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest

from fastgd.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|sh)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    rng = np.random.default_rng(0)
    flights = pd.DataFrame(rng.random((200, 3)), columns=["distance", "dep_delay", "arr_delay"])
    flights["tailnum"] = rng.choice(["N14228", "N24211", None], 200)
    Path("flights").mkdir()
    flights.to_parquet("flights/1.parquet")
    flights.to_csv("new.csv", index=False)
    names = {}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"^fastgd (.*)", code, re.MULTILINE):
            assert main(shlex.split(command, comments=True)) == 0
    assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path):
    notebook = nbformat.read(path, 4)
    saved = [bool(cell.get("outputs")) for cell in notebook.cells]
    nbclient.execute(notebook, timeout=600)
    assert all(cell.outputs for cell, had in zip(notebook.cells, saved, strict=True) if had)

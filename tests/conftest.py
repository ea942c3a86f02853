import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests import real_tables

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared" / "data"
SHARED_TABLES = ["gasoline_nir", "power_plant", "california_housing", "king_county"]


@pytest.fixture(scope="session")
def shared():
    """Looks up a public data file: its path, and its reference figures."""
    if not SHARED.is_dir():
        pytest.skip("the public data in ../shared/data is not here")
    manifest = json.loads((SHARED / "manifest.json").read_text())
    return lambda name: (SHARED / name, manifest[name])


@pytest.fixture(params=[*real_tables.TABLES, *SHARED_TABLES])
def real_table(request):
    """X, y and the least MSE."""
    if request.param in real_tables.TABLES:
        return real_tables.load(request.param)
    path, facts = request.getfixturevalue("shared")(f"regression/{request.param}.npz")
    with np.load(path) as table:
        return table["X"], table["y"], facts["optimum_mse"]


@pytest.fixture
def python(tmp_path):
    """Runs a script in a fresh interpreter, outside the checkout, and returns what it printed."""

    def run(script, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=1200,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run

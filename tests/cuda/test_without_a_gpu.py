"""The simulator and the real compiler cannot share a process, so each check has its own."""

from importlib.util import find_spec
from pathlib import Path

import pytest

RUN = "import pytest; raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider', {!r}]))"
needs_the_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="run `make test-cuda`")


@needs_the_extra
def test_agreement_on_the_simulator(python):
    assert " passed" in python(
        RUN.format(str(Path(__file__).with_name("agreement.py"))), NUMBA_ENABLE_CUDASIM="1"
    )


@needs_the_extra
def test_ptx(python):
    assert " passed" in python(RUN.format(str(Path(__file__).with_name("ptx.py"))))


def test_no_gpu_is_an_error(python):
    script = """
    import fastgd, pytest
    with pytest.raises((RuntimeError, ImportError)) as caught:
        fastgd.solve([1, 2], [1, 2], device="cuda")
    print(caught.value)
    """
    assert 'device="cuda" needs' in python(script, CUDA_VISIBLE_DEVICES="")

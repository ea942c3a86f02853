"""On a GPU: run the agreement tests, then time fastgd beside PyTorch. `make gpu` runs this."""

import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import torch

import fastgd

_BYTES = 4 * 2**30
_BATCH, _EPOCH_ROWS = 256, 1_000_000
_LSTSQ_VALUES, _LSTSQ_ROWS = 2**28, 2_000_000  # cuSOLVER refuses more


def best_time(call):
    times = []
    for _ in range(4):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def torch_gradient(X, y, coef):
    errors = X @ coef - y
    return errors.square().mean(), errors @ X * (2 / len(y)), 2 * errors.mean()


def torch_epoch(X, y):
    coef, intercept = X.new_zeros(X.shape[1]), X.new_zeros(())
    for rows in torch.randperm(len(y), device=X.device).split(_BATCH):
        batch = X[rows]
        errors = (batch @ coef + intercept - y[rows]) * (2e-3 / len(rows))
        coef -= errors @ batch
        intercept -= errors.sum()


def torch_logistic(X, y, least):
    """L-BFGS, until it is within 1e-6 of the least loss or can get no further."""
    params = X.new_zeros(X.shape[1] + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([params], max_iter=1000, line_search_fn="strong_wolfe")

    def evaluate():
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(X @ params[:-1] + params[-1], y)
        if loss.item() <= least * (1 + 1e-6):
            raise StopIteration
        loss.backward()
        return loss

    with suppress(StopIteration):
        optimizer.step(evaluate)


def timed(call):
    """One contender's failure must not lose the table."""
    try:
        return best_time(call)
    except Exception as error:
        print(f"{call.func.__name__} failed: {error!r}", file=sys.stderr)
        return float("nan")


def rows_of_table(dtype, d):
    X = torch.randn(_BYTES // (d * dtype.itemsize), d, dtype=dtype, device="cuda")
    coef = torch.randn(d, dtype=dtype, device="cuda") / d**0.5
    y = X @ coef + torch.randn_like(X[:, 0])
    first = X[:_EPOCH_ROWS], y[:_EPOCH_ROWS]
    fewer = [each[: min(_LSTSQ_VALUES // d, _LSTSQ_ROWS)] for each in (X, y)]
    labels = (y > 0).to(dtype)
    logistic = partial(fastgd.solve, X, labels, loss="logistic")
    steps = {
        "method": "minibatch",
        "batch_size": _BATCH,
        "learning_rate": 1e-3,
        "n_epochs": 1,
        "tol": None,
    }
    jobs = {
        "gradient": (
            partial(fastgd.gradient, X, y, coef),
            partial(torch_gradient, X, y, coef),
        ),
        "mini-batch epoch": (partial(fastgd.solve, *first, **steps), partial(torch_epoch, *first)),
        "least squares": (
            partial(fastgd.solve, *fewer, fit_intercept=False),
            partial(torch.linalg.lstsq, fewer[0], fewer[1][:, None]),
        ),
        "logistic": (logistic, partial(torch_logistic, X, labels, logistic().loss)),
    }
    read = best_time(lambda: (X.sum(), y.sum()))
    for name, calls in jobs.items():
        ours, theirs = map(timed, calls)
        share = f"{read / ours:.0%}" if name == "gradient" else ""
        times = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.1f}x"
        yield f"| {name} | {d} | {dtype} | {times} | {share} |"


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU")
    if pytest.main(["-q", str(Path(__file__).parents[1] / "tests" / "cuda" / "agreement.py")]):
        sys.exit("the GPU's answers differ from the CPU's")
    print(torch.cuda.get_device_name())
    print("| Work | Columns | dtype | fastgd, ms | PyTorch, ms | Ratio | Read bandwidth |")
    print("|---" * 7 + "|")
    for dtype in (torch.float32, torch.float64):
        for d in (16, 130, 1000):
            print(*rows_of_table(dtype, d), sep="\n", flush=True)


if __name__ == "__main__":
    main()

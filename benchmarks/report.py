"""The tables and the chart in docs/performance.md."""

import os
import platform
import re
from importlib import metadata
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from llvmlite.binding import get_host_cpu_name

from benchmarks.cases import CASES

_DOCS = Path(__file__).parents[1] / "docs"
_PAGE = _DOCS / "performance.md"
_BETWEEN_MARKERS = r"(?s)(?<=<!-- results -->\n).*(?=\n<!-- end -->)"
_PACKAGES = (
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "glum",
    "skglm",
    "celer",
    "statsmodels",
    "pyfixest",
    "vowpalwabbit",
    "jax",
    "polars",
    "pandas",
    "dask-ml",
)
_YARDSTICKS = {"gradient": "reference", "minibatch": "reference", "stochastic": "SGDRegressor"}


def best_peer(values):
    """The name and value of the lowest."""
    peers = {name: value for name, value in values.items() if name not in ("fastgd", "read")}
    return min(peers.items(), key=lambda item: item[1])


def ratio(seconds):
    return best_peer(seconds)[1] / seconds["fastgd"]


def _hardware():
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in _PACKAGES)
    machine = f"{os.cpu_count()} cores, {platform.system()}"
    return f"{machine}, Python {platform.python_version()}, {versions}."


def _time(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def _table(group, rows, cpus):
    lines = [
        f"### {group}",
        "",
        "| Case | CPU | fastgd | Peers | Ratio to the best |",
        "|---|---|--:|---|--:|",
    ]
    for label, seconds in rows.items():
        peers = sorted(
            (time, name) for name, time in seconds.items() if name not in ("fastgd", "read")
        )
        shown = f"{ratio(seconds):.{1 + (ratio(seconds) < 1.5)}f}x"
        cells = [
            label,
            cpus[f"{group} {label}"],
            _time(seconds["fastgd"]),
            ", ".join(f"{name} {_time(time)}" for time, name in peers),
        ]
        cells.append(shown if ratio(seconds) >= 2 else f"**{shown}**")
        if "read" in seconds:
            cells.append(f"{seconds['read'] / seconds['fastgd']:.0%}")
        lines.append(f"| {' | '.join(cells)} |")
    if "read" in seconds:
        lines[2:4] = lines[2] + " Read bandwidth |", lines[3] + "--:|"
    if peer := _YARDSTICKS.get(group):
        large = [times for label, times in rows.items() if CASES[f"{group} {label}"].is_large]
        mean = geometric_mean(times[peer] / times["fastgd"] for times in large)
        lines += ["", f"Geometric mean over the tables larger than the cache: {mean:.1f}x {peer}."]
    return "\n".join(lines)


def _chart(groups):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 7), layout="constrained")
    ax = figure.subplots()
    for group, rows in groups.items():
        ax.scatter(list(map(ratio, rows.values())), [group] * len(rows), color="#0072B2", alpha=0.7)
    ax.axvline(1, color="black", linewidth=1, label="the fastest peer")
    ax.axvline(2, color="#D55E00", linewidth=1, linestyle="--", label="twice as fast")
    ax.set(
        xscale="log", xlabel="fastgd's speed, as a multiple of the fastest peer's (a dot is a case)"
    )
    ax.set_xticks(
        ticks := [0.05, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 200], [f"{tick}x" for tick in ticks]
    )
    ax.invert_yaxis()
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.92")
    ax.legend(loc="lower right")
    figure.savefig(_DOCS / "images" / "peers.png", dpi=110)


def read():
    """The times that the page gives now, by case; and the CPU on which each was measured."""
    results, cpus, group = {}, {}, None
    for line in re.search(_BETWEEN_MARKERS, _PAGE.read_text("utf-8"))[0].splitlines():
        if line.startswith("### "):
            group = line[4:]
        elif line.startswith("| ") and not line.startswith("| Case"):
            label, cpu, own, peers, _, *share = line[2:-2].split(" | ")
            times = re.findall(r"(.+?) ([\d.e+]+) (m?s)(?:, |$)", f"fastgd {own}, {peers}")
            seconds = {name: float(time) / 1e3 ** (unit == "ms") for name, time, unit in times}
            if share:
                seconds["read"] = seconds["fastgd"] * float(share[0][:-1]) / 100
            results[f"{group} {label}"], cpus[f"{group} {label}"] = seconds, cpu
    return results, cpus


def record(name, seconds):
    results, cpus = read()
    results[name], cpus[name] = seconds, get_host_cpu_name()
    measured = (case for case in CASES.values() if case.name in results)
    groups = {
        group: {case.label: results[case.name] for case in cases}
        for group, cases in groupby(measured, lambda case: case.group)
    }
    _chart(groups)
    text = "\n\n".join(
        [_hardware(), *(_table(group, rows, cpus) for group, rows in groups.items())]
    )
    _PAGE.write_text(re.sub(_BETWEEN_MARKERS, lambda _: text, _PAGE.read_text("utf-8")), "utf-8")

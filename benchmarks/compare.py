"""Fail if the working tree is slower than a commit: `python -m benchmarks.compare COMMIT`.

The two versions take turns on each case, on tables small enough that other machines' use of memory
matters little. A case that looks slower must look so again in each of several fresh processes.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.worker import Worker, store_table

_ROOT = Path(__file__).parents[1]
_SHRINK = 40
_TURNS = 9
_TRIALS = 4
_LIMIT = 1.13


def slowdowns(cases, base, folder):
    """For each case, the median over turns of this tree's time over the base's."""
    with Worker(base) as old, Worker(_ROOT) as new:
        for case in cases:
            table_file = store_table(case.data(folder, _SHRINK), folder)
            before, after = (worker.prepare(case, "fastgd", table_file) for worker in (old, new))
            after.result()
            if before.exception():
                print(f"{case.name}: the base cannot run it ({before.exception()})")
                continue
            yield (
                case,
                statistics.median(
                    new.best_time(0.025) / old.best_time(0.025) for _ in range(_TURNS)
                ),
            )


def main():
    from benchmarks.cases import IN_PROCESS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    archive = subprocess.check_output(
        ["git", "archive", parser.parse_args().commit, "fastgd"], cwd=_ROOT
    )
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(base := Path(folder, "base"), filter="data")
        suspects = list(IN_PROCESS.values())
        for trial in range(1, _TRIALS + 1):
            print(f"trial {trial}: {len(suspects)} cases", flush=True)
            slower = [(case, by) for case, by in slowdowns(suspects, base, folder) if by > _LIMIT]
            for case, by in slower:
                print(f"  {case.name}: {by - 1:.0%} slower", flush=True)
            if not (suspects := [case for case, _ in slower]):
                print("no regression")
                return
    sys.exit(f"{len(suspects)} cases were slower in all {_TRIALS} trials")


if __name__ == "__main__":
    main()

"""`make bench-gpu`: whole training steps beside PyTorch and Keras. See docs/performance.md."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from benchmarks.gpu import card, runs, tables
from benchmarks.processes import exit_on_signals
from benchmarks.workloads import WORKLOADS

REHEARSED_PART_SECONDS = 1800


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    known = ", ".join(WORKLOADS)
    parser.add_argument("workloads", nargs="*", help=f"of {known}; by default, all")
    parser.add_argument("--out", type=Path, help="the results' folder, by default under build/")
    parser.add_argument("--rehearse", action="store_true", help="on the simulated device")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"the workloads are {known}, not {', '.join(unknown)}")
    if options.rehearse != bool(os.environ.get("CUDASIM")):
        parser.error("the simulated device has no speed, and is for: make bench-gpu-rehearsal")
    folder = "bench-gpu-rehearsal" if options.rehearse else "bench-gpu"
    options.out = options.out or runs.ROOT / "build" / folder
    return options


def read_libraries() -> None:
    """The first import on a new machine waits for the disk, which is no contender's doing."""
    for module in {each.module for each in (runs.OURS, *runs.PEERS) if not each.missing}:
        runs.output_of([sys.executable, "-c", f"import benchmarks.gpu.{module}"], {}, 30)


def main() -> int:
    options = parsed()
    exit_on_signals()
    try:
        results = runs.Results(options.out, card.description(), options.rehearse)
    except OSError as error:
        sys.exit(f"It cannot start: {error}. With no GPU, there is: make bench-gpu-rehearsal")
    asked = options.workloads or list(WORKLOADS)
    try:
        if not options.rehearse and any(map(results.wanted, asked)):
            read_libraries()
        seconds = REHEARSED_PART_SECONDS if options.rehearse else runs.PART_SECONDS
        for name in asked:
            runs.measure_part(name, results, seconds)
    finally:
        names = [k for k in WORKLOADS if k in asked or any(map(results.get, runs.runs_of(k)))]
        with (options.out / "tables.md").open("w") as file, contextlib.redirect_stdout(file):
            tables.print_kernels(names, results)
            tables.print_tables(names, results)
        print((options.out / "tables.md").read_text())
        print(f"All this, and the log, is kept in {options.out}. Another run measures the rest.")
    return int(bool(tables.problems(asked, results)))


if __name__ == "__main__":
    sys.exit(main())

"""Memory, the time of the import, and how training scales with samples."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.contenders import OURS, Contender, Result, print_row
from benchmarks.workloads import Task

IMPORT_ROUNDS = 15
Row = tuple[str, str, str, str]


def compared(title: str, found: float, base: float, unit: str, what: str) -> Row:
    return title, f"{found:.0f} {unit}", f"{base:.0f} {unit} {what}", f"{found / base:.2f}"


def memory(results: dict[str, dict[Contender, Result]]) -> Iterator[Row]:
    """From the resident memory with the library imported and the data made, to its peak."""
    for name in "cnn", "resnet":
        best = results[name]
        least = min(result["growth"] for each, result in best.items() if each.module == "pytorch")
        yield compared(f"Memory growth, {name}", best[OURS]["growth"], least, "MB", "in PyTorch")


def imports() -> Iterator[Row]:
    """With the bytecode cached, as it is in an installed package."""
    statements = ["import numpy", "import renom_like", "from renom_like import Model"]
    script = "from time import perf_counter as now; start = now(); {}; print(now() - start)"
    with tempfile.TemporaryDirectory() as folder:
        cached = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        commands = [[sys.executable, "-c", script.format(each)] for each in statements]
        rounds = [
            [1000 * float(subprocess.check_output(command, env=cached)) for command in commands]
            for _ in range(IMPORT_ROUNDS)
        ]
    numpy, *ours = map(min, zip(*rounds, strict=True))
    for statement, ms in zip(statements[1:], ours, strict=True):
        yield compared(f"`{statement}`", ms, numpy, "ms", "for NumPy")


def samples(rounds: int) -> Iterator[Row]:
    """By a round's mean epoch: on a noisy machine, the best short one beats any long one."""
    tasks = Task("mlp", scale=10), Task("mlp")
    results = [[OURS.run(task) for task in tasks] for _ in range(rounds)]
    runs = list(zip(tasks, zip(*results, strict=True), strict=True))
    times = (task.workload.steps * min(each["mean_ms"] for each in own) for task, own in runs)
    yield compared("An epoch of mlp, ten times the samples", *times, "ms", "before")
    growths = (min(each["growth"] for each in own) for _, own in runs)
    yield compared("Its memory growth, beyond the data", *growths, "MB", "before")


def print_table(results: dict[str, dict[Contender, Result]], rounds: int) -> None:
    print()
    print_row("Figure", "Ours", "Against", "Ratio", heading=True)
    for rows in memory(results), imports(), samples(rounds):
        for row in rows:
            print_row(*row)

"""Runs a contender in a process of its own, and checks its result."""

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchmarks.workloads import Task

Result = dict[str, Any]


class FailedError(Exception):
    """A contender gave no result that counts."""


def check_learning(losses: list[float]) -> None:
    """A contender that does not learn is not worth timing."""
    if not (all(map(math.isfinite, losses)) and min(losses[1:]) < 0.95 * losses[0]):
        shown = ", ".join(f"{loss:.3g}" for loss in [*losses[:-1][:4], losses[-1]])
        raise FailedError(f"It did not learn: its first losses and its last were {shown}.")


def check_sizes(name: str, results: Iterable[Result]) -> None:
    if len(sizes := {result["size"] for result in results}) > 1:
        raise FailedError(f"The models of {name} differ: they have {sizes} parameters.")


def run(command: list[str], **environment: str) -> Result:
    """A contender's result, once it has been checked."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    try:
        if done.returncode:
            raise FailedError("It failed.")
        result = json.loads(done.stdout.splitlines()[-1])
        check_learning(result["losses"])
    except FailedError as error:
        raise FailedError(f"{' '.join(command)}: {error}") from None
    return result


class Contender(NamedTuple):
    title: str
    module: str
    python: str = sys.executable
    setup: str = "plain"

    def run(self, task: Task, **environment: str) -> Result:
        arguments = task._replace(setup=self.setup).arguments()
        return run([self.python, "-m", f"benchmarks.{self.module}", *arguments], **environment)


OURS = Contender("Ours", "ours")


def print_row(*cells: object, heading: bool = False) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if heading:
        print("|---" * len(cells) + "|")

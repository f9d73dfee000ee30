"""Runs the contenders, each in a process of its own, and keeps their results."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import FailedError, Result, check_learning
from benchmarks.gpu import card
from benchmarks.gpu.clock import MARK
from benchmarks.processes import started
from benchmarks.workloads import WORKLOADS, Task

ROOT = Path(__file__).parents[2]
# A part is one workload. With the build before it, it stays within 8 minutes.
PART_SECONDS = 360
# Where the contenders and the driver keep what they have compiled. JAX keeps nothing unless told.
CACHES = (
    "RENOM_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH",
)  # fmt: skip
# A rehearsed peer sees neither the simulated device nor a real one.
NO_DEVICE = {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}


class Contender(NamedTuple):
    title: str
    module: str
    setup: str
    packages: tuple[str, ...]
    seconds: float  # until it has hung

    @property
    def missing(self) -> list[str]:
        return [each for each in self.packages if not version_of(each)]


OURS = Contender("Ours", "ours", "plain", (), 120)
PROFILED = Contender("Our kernels", "ours", "profiled", ("torch",), 90)
PEERS = [
    Contender("PyTorch, eager", "pytorch", "plain", ("torch",), 90),
    Contender("PyTorch, compiled, one graph", "pytorch", "compiled", ("torch",), 300),
    Contender("Keras on JAX", "keras_jax", "plain", ("keras", "jax"), 240),
]


class Run(NamedTuple):
    name: str
    contender: Contender
    tf32: bool = True

    @classmethod
    def of(cls, name: str, contender: Contender, tf32: bool) -> "Run":
        """TF32 is JAX's default, and no product in bfloat16 uses it. One run serves both then."""
        is_same = contender.module == "keras_jax" or bool(WORKLOADS[name].sizes)
        return cls(name, contender, tf32 or is_same)

    @property
    def has_cold_start(self) -> bool:
        return self.tf32 and self.contender != PROFILED

    def __str__(self) -> str:
        return f"{self.name}: {self.contender.title}{'' if self.tf32 else ', by its defaults'}"


def runs_of(name: str) -> list[Run]:
    """The most wanted first."""
    timed = [Run.of(name, each, tf32) for tf32 in (True, False) for each in (OURS, *PEERS)]
    return list(dict.fromkeys([*timed[:3], Run(name, PROFILED), *timed[3:]]))


@functools.cache
def version_of(package: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


@functools.cache
def sources_of(contender: Contender) -> str:
    """A digest of the code that its figures depend on."""
    patterns = ["benchmarks/workloads.py", "benchmarks/keras_models.py", "benchmarks/gpu/clock.py"]
    patterns += [f"benchmarks/**/{contender.module}*.py"]
    if contender.module == "ours":
        patterns += ["examples/gan.py"]
        patterns += [f"renom_like/**/*.{suffix}" for suffix in ("py", "pyx", "h", "cu", "cuh")]
    files = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


class Results:
    """Those in a folder that hold for this card, these versions and this code."""

    def __init__(self, folder: Path, machine: str, rehearsal: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.machine, self.rehearsal = machine, rehearsal
        self.path, self.log = folder / "results.json", folder / "log.txt"
        self.kept = json.loads(self.path.read_text()) if self.path.exists() else {}

    def stamp(self, run: Run) -> str:
        versions = [f"{each} {version_of(each)}" for each in run.contender.packages]
        where = "a rehearsal" if self.rehearsal else self.machine
        return "; ".join([where, *versions, sources_of(run.contender)])

    def get(self, run: Run) -> Result | None:
        result = self.kept.get(str(run))
        return result if result and result["stamp"] == self.stamp(run) else None

    def put(self, run: Run, result: Result) -> None:
        self.kept[str(run)] = result | {"stamp": self.stamp(run)}
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.kept, indent=1))
        draft.replace(self.path)

    def wanted(self, name: str) -> list[Run]:
        """What has no result yet, and then what failed."""
        runs = [run for run in runs_of(name) if not run.contender.missing]
        failed = [run for run in runs if "failure" in (self.get(run) or {})]
        return [run for run in runs if not self.get(run)] + failed


def command_of(run: Run, rehearsal: bool) -> list[str]:
    task = Task(run.name, True, run.tf32, rehearsal, run.contender.setup)
    return [sys.executable, "-m", f"benchmarks.gpu.{run.contender.module}", *task.arguments()]


def output_of(command: list[str], variables: dict[str, str], seconds: float) -> tuple[str, bool]:
    """All that it printed, and whether it ended in time."""
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        options = {"cwd": ROOT, "env": os.environ | variables, "stdout": file, "stderr": file}
        status = None
        with started(command, **options) as process, contextlib.suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
        file.seek(0)
        ending = f"A signal ended it: {-status}.\n" if status and status < 0 else ""
        return file.read() + ending, status is not None


def caches_in(folder: Path, is_cold: bool) -> dict[str, str]:
    if is_cold:
        shutil.rmtree(folder, ignore_errors=True)
    for name in CACHES:
        (folder / name).mkdir(parents=True, exist_ok=True)
    return {name: str(folder / name) for name in CACHES}


def measure(run: Run, results: Results, cache: Path, seconds: float) -> Result | None:
    """Its figures or its failure, or None if it had too few `seconds` to tell."""
    if results.rehearsal:
        limit, variables = seconds, NO_DEVICE if run.contender in PEERS else {}
    else:
        limit, variables = min(seconds, run.contender.seconds), caches_in(cache, run.has_cold_start)
    idle, launched = card.used_bytes(), time.time()
    output, has_ended = output_of(command_of(run, results.rehearsal), variables, limit)
    with results.log.open("a") as log:
        log.write(f"\n==== {run}\n{output}")
    if MARK not in output and not has_ended:
        has_hung = limit >= run.contender.seconds
        return {"failure": f"It was stopped after {limit:.0f} s."} if has_hung else None
    result = checked(output)
    if "epochs_ms" in result and run.contender != PROFILED:
        result["ms"] = statistics.median(result["epochs_ms"])
        result["gigabytes"] = (result.pop("used") - idle) / 1e9
        result["start"] = result.pop("third_step_at") - launched
    return result


def checked(output: str) -> Result:
    """What it reported, even if it then crashed at its exit; or else why that does not count."""
    lines = output.strip().splitlines() or ["It printed nothing."]
    reports = [line.partition(MARK)[2] for line in lines if MARK in line]
    if not reports:
        errors = [line for line in lines if "Error" in line.partition(":")[0]]
        return {"failure": (errors or lines)[-1].strip()[:300]}
    result = json.loads(reports[-1])
    try:
        if "kernels" not in result:  # a profile is too short to tell
            check_learning(result["losses"])
    except FailedError as error:
        return {"failure": str(error)}
    return result


def measure_part(name: str, results: Results, seconds: float = PART_SECONDS) -> None:
    """What the time does not reach is left for the next call."""
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for run in results.wanted(name):
            # Eager and compiled PyTorch do not share one, but our profile has our kernels.
            owner = OURS if run.contender == PROFILED else run.contender
            cache, left = Path(caches, f"{owner.module}-{owner.setup}"), deadline - time.monotonic()
            if left <= 0 or (result := measure(run, results, cache, left)) is None:
                print(f"{run}: this part is out of time.", flush=True)
                return
            results.put(run, result)
            figure = f"{result['ms']:.4g} ms a step" if "ms" in result else "ran"
            print(f"{run}: {result.get('failure', figure)}", flush=True)

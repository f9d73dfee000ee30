"""Times `resnet` on one core, and on two as MPI ranks and as threads: python -m benchmarks.scaling

Other work on a shared machine slows a core for moments at a time, and two cores meet more of those
than one does. So beside whole epochs, it gives the sum of each step's best time.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import renom_like as rm
from benchmarks import ours
from benchmarks.contenders import print_row, run
from benchmarks.workloads import WORKLOADS, Task

WORKLOAD = "resnet"
# After one to warm up. Ranks that each went by their own clock could disagree on the number.
EPOCHS = 3
# MPICH's options and settings that keep the ranks on this machine's loopback interface.
LOCAL = ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-iface", "lo"]
LOOPBACK = {"UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}
# The ranks, and the threads of each.
SETUPS = {"One core": (1, 1), "Two ranks": (2, 1), "Two threads": (1, 2)}


def be_a_rank() -> None:
    """Prints each call of `fit`, in ms, cut into parts where a step traces `forward`."""
    rm.distributed.init()
    rm.set_renom_seed(0)
    workload, model = WORKLOADS[WORKLOAD], ours.compiled(Task(WORKLOAD))
    x, y = workload.data()
    moments: list[float] = []
    forward = ours.ResNet.forward

    def timed(self: ours.ResNet, x: rm.Node) -> rm.Node:
        moments.append(time.perf_counter())
        return forward(self, x)

    ours.ResNet.forward = timed  # type: ignore[method-assign]
    losses, parts = [], []
    for _ in range(1 + EPOCHS):
        moments[:] = [time.perf_counter()]
        losses += model.fit(x, y, workload.batch_size, verbose=0).history["loss"]
        parts.append((1000 * np.diff([*moments, time.perf_counter()])).tolist())
    if not rm.distributed.rank():
        json.dump({"losses": losses, "parts": parts[1:]}, sys.stdout)


def figures(parts: list[list[float]]) -> np.ndarray:
    """In ms per step: the best of each part, the best epoch, and the median epoch."""
    epochs = np.sum(parts, axis=1)
    found = [np.min(parts, axis=0).sum(), epochs.min(), np.median(epochs)]
    return np.array(found) / WORKLOADS[WORKLOAD].steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return be_a_rank()
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if mpiexec is None:
        parser.error('this needs the mpiexec of: pip install ".[mpi]"')
    script = [sys.executable, "-m", "benchmarks.scaling", "--as-rank"]
    settings = {"RENOM_DEVICE": "cpu", "OPENBLAS_NUM_THREADS": "1", **LOOPBACK}
    parts: dict[str, list[list[float]]] = {name: [] for name in SETUPS}
    for _ in range(options.rounds):
        for name, (ranks, threads) in SETUPS.items():
            command = [mpiexec, *LOCAL, "-n", str(ranks), *script]
            parts[name] += run(command, OMP_NUM_THREADS=str(threads), **settings)["parts"]
    print("ms per step with the same whole batch, and in brackets the gain over one core.\n")
    print_row("Set-up", "Each step's best", "Best epoch", "Median epoch", heading=True)
    for name in SETUPS:
        pairs = zip(figures(parts["One core"]), figures(parts[name]), strict=True)
        print_row(name, *(f"{ms:.3g} ({alone / ms:.2f})" for alone, ms in pairs))


if __name__ == "__main__":
    main()

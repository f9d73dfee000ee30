"""What a steady step of `fit` asks of the simulated device. These are counts, and no speed.

Each figure comes from a process of its own under `python -m tests.cudasim --no-execute`.
"""

import argparse
import collections
import json
import subprocess
import sys
import time
from typing import Any

import numpy as np

from benchmarks.gpu.ours import watching_epochs
from benchmarks.ours import arrays, compiled
from benchmarks.workloads import WORKLOADS, Task, texts
from tests.cudasim import control
from tests.steps import counting_steps

STEPS = 5
TIMED_STEPS = 2000


def zeros(name: str, steps: int) -> tuple[np.ndarray, np.ndarray | None, int]:
    """No kernel runs, so the values do not matter."""
    workload = WORKLOADS[name]
    shape = workload.batch_size * steps, *workload.sample_shape
    x = np.zeros(shape, np.int64 if workload.tokens else np.float32)
    y = np.zeros(shape if workload.draw is texts else len(x), np.int64)
    return *arrays(Task(name), x, y), workload.batch_size


def counts(name: str, capture: Any) -> dict[str, Any]:
    model = compiled(Task(name), capture)
    with counting_steps() as steps:
        model.fit(*zeros(name, STEPS), verbose=0)
    items = control.last_graph() if steps[-1]["graph_launches"] else []
    return {"step": steps[-1], "items": items, "peak": control.counters()["peak_bytes"]}


def host_microseconds(name: str) -> float:
    """The best of several epochs, each less one of two steps, which has the same fixed costs."""
    model, best = compiled(Task(name)), {}
    for steps in (TIMED_STEPS + 2, 2) * 6:
        x, y, batch_size = zeros(name, steps)
        clocks = []

        def read(*_: Any, clocks: list[float] = clocks) -> None:
            clocks.append(time.thread_time() - control.simulator_seconds())

        # The first epoch uploads the data.
        with watching_epochs(read):
            model.fit(x, y, batch_size, epochs=2, verbose=0)
        best[steps] = min(best.get(steps, np.inf), clocks[1] - clocks[0])
    return 1e6 * (best[TIMED_STEPS + 2] - best[2]) / TIMED_STEPS


def simulated(*arguments: str) -> Any:
    command = [sys.executable, "-m", "tests.cudasim", "--no-execute", sys.executable, "-W", "error"]
    command += ["-W", "ignore:The step runs eagerly"]  # the table shows it
    command += ["-m", "benchmarks.counts", "--inside", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--items", action="store_true", help="list the work in each graph")
    parser.add_argument("--inside", choices=["captured", "eager", "host"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        (name,) = options.workloads
        capture = options.inside == "captured" and "auto"
        is_timed = options.inside == "host"
        print(json.dumps(host_microseconds(name) if is_timed else counts(name, capture)))
        return
    print("| Workload | Graph launches | Items | Direct launches | Allocations | Waits |", end="")
    print(" Peak MB | Over eager |\n" + "|---" * 8 + "|")
    for name in options.workloads:
        captured, eager = simulated("captured", name), simulated("eager", name)
        step = collections.Counter(captured["step"])
        direct = step["kernel_launches"] + step["library_calls"]
        cells = [step["graph_launches"], step["graph_work"], direct, step["allocations"]]
        cells += [step["synchronizations"], f"{captured['peak'] / 1e6:,.0f}"]
        cells += [f"{captured['peak'] / eager['peak']:.2f}"]
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
        if options.items:
            print(dict(collections.Counter(captured["items"])))
    print(f"\nHost time for a captured step of mlp: {simulated('host', 'mlp'):.1f} µs")


if __name__ == "__main__":
    main()

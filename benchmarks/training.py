"""Times whole training steps on the CPU beside the peers, each in its own process, in turns."""

import argparse
import sys

from benchmarks import resources
from benchmarks.contenders import OURS, Contender, FailedError, Result, check_sizes, print_row
from benchmarks.workloads import ON_THE_CPU, Task

# A peer that takes this many times as long as the fastest is not run again.
OUT_OF_THE_RACE = 1.5


def peers_for(options: argparse.Namespace) -> list[Contender]:
    setups = ["plain", "tuned", *["compiled"] * options.compiled]
    peers = [Contender(f"PyTorch, {each}", "pytorch", options.peer_python, each) for each in setups]
    return [*peers, Contender("Keras on JAX", "keras_jax", options.peer_python)]


def race(task: Task, peers: list[Contender], rounds: int) -> dict[Contender, Result]:
    """Each contender's fastest result."""
    best: dict[Contender, Result] = {}
    for _ in range(rounds):
        for contender in OURS, *peers:
            try:
                result = contender.run(task)
            except FailedError as error:
                if contender.setup != "compiled":  # which needs a compiler
                    raise
                print(error, file=sys.stderr)
                continue
            best[contender] = min(result, best.get(contender, result), key=lambda each: each["ms"])
        times = {peer: best[peer]["ms"] for peer in peers if peer in best}
        peers = [peer for peer, ms in times.items() if ms < OUT_OF_THE_RACE * min(times.values())]
    check_sizes(task.name, best.values())
    return best


def ratio(best: dict[Contender, Result], peers: list[Contender]) -> str:
    return f"{min(best[peer]['ms'] for peer in peers if peer in best) / best[OURS]['ms']:.2f}"


def parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(ON_THE_CPU)
    parser.add_argument("workloads", nargs="*", help=f"of {known}; by default, all")
    parser.add_argument("--compiled", action="store_true", help="add torch.compile")
    parser.add_argument("--peer-python", default=sys.executable, help="one that has the peers")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(ON_THE_CPU):
        parser.error(f"the workloads here are {known}, not {', '.join(unknown)}")
    return options


def main() -> None:
    options = parsed()
    peers = peers_for(options)
    print("Best ms per step; the ratio is the fastest peer's time over ours.\n")
    print_row("Workload", *(each.title for each in (OURS, *peers)), "Ratio", heading=True)
    results = {}
    for name in options.workloads or ON_THE_CPU:
        results[name] = best = race(Task(name), peers, options.rounds)
        times = (f"{best[each]['ms']:.3g}" if each in best else "failed" for each in (OURS, *peers))
        print_row(name, *times, ratio(best, peers))
    if not options.workloads:
        resources.print_table(results, options.rounds)


if __name__ == "__main__":
    try:
        main()
    except FailedError as error:
        sys.exit(str(error))

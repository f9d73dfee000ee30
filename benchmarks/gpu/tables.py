"""Prints what has been measured, as Markdown."""

from benchmarks.contenders import FailedError, check_sizes, print_row
from benchmarks.gpu.runs import OURS, PEERS, PROFILED, Results, Run, runs_of, version_of

TABLES = [
    ("TF32 on for all: ms per step", "ms", True),
    ("TF32 as each library has it by default: ms per step", "ms", False),
    ("Peak GB on the card in the timed epochs", "gigabytes", True),
    ("Seconds from the start of the process to the end of the third step, cold", "start", True),
]
NAME_LENGTH = 60


def difference(name: str, results: Results) -> str | None:
    """Why the contenders' figures cannot be compared, if they cannot."""
    found = (results.get(run) or {} for run in runs_of(name))
    try:
        check_sizes(name, [each for each in found if "size" in each])
    except FailedError as error:
        return str(error)
    return None


def problems(names: list[str], results: Results) -> list[str]:
    """A contender that is not installed is none."""
    found = [text for name in names if (text := difference(name, results))]
    for run in (run for name in names for run in results.wanted(name)):
        found.append(f"{run}: {(results.get(run) or {}).get('failure', 'Not measured yet.')}")
    return found


def cell(run: Run, figure: str, results: Results) -> float | str:
    """The figure, or the reason that there is none."""
    result = results.get(run)
    if result is None:
        return "missing" if run.contender.missing else "not measured"
    if "failure" in result:
        return "failed"
    if difference(run.name, results):
        return "models differ"
    return "ran" if results.rehearsal else result[figure]


def shown(value: float | str, ours: float | str = "") -> str:
    if isinstance(value, str):
        return value
    return f"{value:.3g}" if isinstance(ours, str) else f"{value:.3g} ({value / ours:.2f})"


def print_kernels(names: list[str], results: Results) -> None:
    for name in names:
        if kernels := (results.get(Run(name, PROFILED)) or {}).get("kernels"):
            print(f"\nOur costliest kernels in a step of {name}\n")
            print_row("Kernel", "Launches", "µs", "Share", heading=True)
            for each in kernels:
                figures = f"{each['launches']:.3g}", f"{each['microseconds']:.1f}"
                print_row(f"`{each['name'][:NAME_LENGTH]}`", *figures, f"{each['share']:.0%}")


def print_tables(names: list[str], results: Results) -> None:
    packages = dict.fromkeys(package for peer in PEERS for package in peer.packages)
    versions = ", ".join(f"{each} {version_of(each) or 'is missing'}" for each in packages)
    if results.rehearsal:
        print(f"\nA REHEARSAL, cut down, on the simulated device and the CPU; {versions}.")
    else:
        print(f"\n{results.machine}; {versions}. In brackets: a peer's figure over ours.")
    for title, figure, tf32 in TABLES[:2] if results.rehearsal else TABLES:
        print(f"\n{title.partition(':')[0] if results.rehearsal else title}\n")
        print_row("Workload", *(each.title for each in (OURS, *PEERS)), heading=True)
        for name in names:
            runs = [Run.of(name, each, tf32) for each in (OURS, *PEERS)]
            ours, *peers = (cell(run, figure, results) for run in runs)
            print_row(name, shown(ours), *(shown(each, ours) for each in peers))
    print("", *problems(names, results), sep="\n")

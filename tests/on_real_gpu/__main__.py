"""`make test-gpu`: `check`, every GPU test, and a sample under compute-sanitizer, side by side.

Other arguments are pytest's, and select tests.
"""

import argparse
import collections
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import renom_like as rm
from benchmarks.processes import exit_on_signals, started
from tests.on_real_gpu.plugin import LIKELIEST, NOT_RUN
from tests.support import ROOT

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
PYTEST += ["-p", "xdist.plugin", "-p", "tests.on_real_gpu.plugin"]
# Small shares keep the order, and no number of crashes ends the run.
PYTEST += ["--dist=load", "--maxschedchunk=4", "--max-worker-restart=10000"]
CHECK = [sys.executable, "-m", "renom_like", "check"]
# The machine's own plugins cost time in each process, and a warning of theirs would be an error.
# The workers fill the cores already.
SETTINGS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUNBUFFERED": "1"}
SETTINGS |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Tests provoke API errors on purpose. The first process may be slow to start CUDA.
MEMCHECK = ["--tool=memcheck", "--target-processes=all", "--report-api-errors=no"]
MEMCHECK += ["--launch-timeout=0", "--error-exitcode=86"]
SAMPLE = 4  # tests of each of the likeliest files
SANITIZED_WORKERS = 3
# Each worker has a context and the libraries' code on the card, and may start a process that has
# too. The largest test, `check` and the sanitizer's workers need the reserve.
WORKER_BYTES, RESERVED_BYTES = 2 << 30, 8 << 30
# `check` and the sanitizer have failed if they take longer. The tests themselves have no deadline.
SIDE_SECONDS = 360
MOST_CAUSES = 25
GOOD = {"PASSED", "SKIPPED"}


def workers_for(cores, free_bytes):
    return max(1, min(cores, 16, (free_bytes - RESERVED_BYTES) // WORKER_BYTES))


def read_outcomes(path):
    """For each test its word and its seconds, and for one that failed its first failure."""
    outcomes = {}
    for line in path.read_text().splitlines() if path.exists() else ():
        record = json.loads(line)
        known = outcomes.setdefault(record.pop("test"), {"word": NOT_RUN, "seconds": 0})
        known["seconds"] += record.pop("seconds", 0)
        if known["word"] != "FAILED":
            known |= record
    return outcomes


class Run:
    """A command that prints into a log."""

    def __init__(self, stack, folder, name):
        self.stack, self.name = stack, name
        self.log, self.outcomes = folder / f"{name}.log", folder / f"{name}.jsonl"
        self.log.write_text("")
        self.outcomes.unlink(missing_ok=True)

    def start(self, command):
        log = self.stack.enter_context(self.log.open("a"))
        options = {"cwd": ROOT, "env": os.environ | SETTINGS, "stdout": log, "stderr": log}
        self.process = self.stack.enter_context(started(list(map(str, command)), **options))
        return self

    def start_pytest(self, command):
        return self.start([*command, f"--outcomes={self.outcomes}"])

    def wait(self, seconds):
        """The exit status, or None if it still runs."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(max(seconds, 0))

    def follow(self):
        """Waits for pytest, and says now and then how far it is."""
        while (status := self.wait(20)) is None:
            print(f"{self.name}: {tally(read_outcomes(self.outcomes))}", flush=True)
        return status


def tally(outcomes):
    words = collections.Counter(each["word"] for each in outcomes.values())
    return ", ".join(
        f"{words[word]} {word.lower()}" for word in ("PASSED", "FAILED", "SKIPPED", NOT_RUN)
    )


def run_tests(run, pytest, selection):
    """The last exit status. If pytest itself dies, another takes the tests that are left."""
    before = None
    while True:
        status = run.start_pytest([*pytest, *selection]).follow()
        left = [k for k, each in read_outcomes(run.outcomes).items() if each["word"] == NOT_RUN]
        if not left or left == before:
            return status
        listed = run.log.with_suffix(".left")
        listed.write_text("\n".join(left))
        before, selection = left, [f"@{listed}"]


def summarize(run, status):
    """Prints the failures by cause, the commonest first, and gives whether there are none."""
    outcomes, causes = read_outcomes(run.outcomes), collections.defaultdict(list)
    for test, each in outcomes.items():
        if each["word"] not in GOOD:
            causes[each.get("cause", NOT_RUN)].append(test)
    for cause, tests in sorted(causes.items(), key=lambda pair: -len(pair[1]))[:MOST_CAUSES]:
        print(f"{len(tests)} x {cause}", *(f"    {test}" for test in tests[:3]), sep="\n")
    if status != 0 and not causes:
        print(run.log.read_text(errors="replace")[-2000:])
    print(f"{run.name}: {tally(outcomes)}; exit status {status}. See {run.log}", flush=True)
    return status == 0 and not causes


def summarize_sanitizer(run, status):
    lines = run.log.read_text(errors="replace").splitlines()
    findings = [line for line in lines if line.startswith("=========") and "Frame" not in line]
    print(*findings[:20], sep="\n")
    if any("Device not supported" in line for line in findings):
        print("sanitizer: skipped, since compute-sanitizer does not support this device.")
        return True
    return summarize(run, status)


def find_sanitizer():
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def run_all(folder, pytest, selection, workers, sanitizer):
    """Whether everything passed."""
    with contextlib.ExitStack() as stack:
        check, tests, sanitized = (Run(stack, folder, k) for k in ("check", "tests", "sanitizer"))
        check.start(CHECK)
        deadline = time.monotonic() + SIDE_SECONDS
        if sanitizer:
            sample = [f"-n{min(workers, SANITIZED_WORKERS)}", f"--sample={SAMPLE}"]
            sanitized.start_pytest(
                [sanitizer, *MEMCHECK, *pytest, *sample, *(selection or LIKELIEST)]
            )
        status = None
        try:
            status = run_tests(tests, [*pytest, f"-n{workers}"], selection)
            check.wait(deadline - time.monotonic())
        finally:  # a run that is stopped still says what it found
            print(check.log.read_text(errors="replace"))
            print(f"check: exit status {check.wait(0)}\n")
            passed = summarize(tests, status) and check.wait(0) == 0
        if not sanitizer:
            print("sanitizer: skipped.")
            return passed
        status = sanitized.wait(deadline - time.monotonic())
        return summarize_sanitizer(sanitized, status) and passed


def print_costs(folder, seconds, workers):
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = used.ru_utime + used.ru_stime
    print(f"{seconds:.0f} s on {workers} workers, and {cpu:.0f} s of CPU time in all.")
    outcomes = read_outcomes(folder / "tests.jsonl")
    for test in sorted(outcomes, key=lambda test: -outcomes[test]["seconds"])[:3]:
        print(f"Among the longest, {outcomes[test]['seconds']:.0f} s: {test}")


def main():
    parser = argparse.ArgumentParser("python -m tests.on_real_gpu", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on one simulated device")
    parser.add_argument("--workers", type=int, help="by default, as the cores and the card allow")
    parser.add_argument("--out", type=Path, default=ROOT / "build/test-gpu", help="for the logs")
    options, selection = parser.parse_known_args()
    exit_on_signals()
    if options.rehearse and not os.environ.get("CUDASIM"):
        simulator = [sys.executable, "-m", "tests.cudasim", sys.executable, *sys.orig_argv[1:]]
        with tempfile.TemporaryDirectory() as cold:  # as on a new machine
            return subprocess.call(simulator, env={"RENOM_CACHE_DIR": cold} | dict(os.environ))
    if os.environ.get("CUDASIM") and not options.rehearse:
        parser.error("this is the simulated device, which needs --rehearse")
    if not rm.has_cuda():
        subprocess.call(CHECK)
        sys.exit("The GPU tests have no device, and do not fall back. --rehearse needs none.")

    start, folder = time.monotonic(), options.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    workers = options.workers or workers_for(len(os.sched_getaffinity(0)), rm.cuGetMemInfo()[0])
    pytest, sanitizer = [*PYTEST, "--real-gpu"], find_sanitizer()
    where = f"on {rm.cuGetDeviceProperty(0)['name']}"
    if options.rehearse:
        del os.environ["CUDASIM"]  # so that a test that needs the simulator fails, as on a card
        pytest, sanitizer = [*pytest, "--patience=600"], None
        where = "in a REHEARSAL on the simulated device, which says nothing about a card"
    print(f"Testing {where}.", flush=True)
    passed = run_all(folder, pytest, selection, workers, sanitizer)
    print_costs(folder, time.monotonic() - start, workers)
    print(f"{'Passed' if passed else 'FAILED'} {where}.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

"""The report that goes with a bug: what is installed, and whether the GPU agrees with the CPU."""

import time
from collections.abc import Callable

import renom_like as rm
from renom_like._check._comparisons import comparisons
from renom_like._check._environment import describe_environment
from renom_like._check._sums import sums
from renom_like.cuda._probe import probe


def check() -> bool:
    """Print the report, and say whether all is well."""
    for name, text in describe_environment():
        print(f"{name:<14}{text}", flush=True)
    if problem := probe().problem:
        print(f"\nCUDA is not usable, so work stays on the CPU. {problem}")
        return False
    started, passed, failed = time.perf_counter(), 0, 0
    # The first device shows that the routes work; the others, that they can be reached.
    parts = [(f"GPU {at}", at, comparisons(brief=at > 0)) for at in range(rm.cuGetDeviceCount())]
    for title, device_id, part in [*parts, ("Sums over all GPUs", 0, sums())]:
        print(f"\n{title} against the CPU (largest difference over largest value)")
        for name, compare, tolerance in part:
            # The name comes first, so that a crash shows what it was in.
            print(f"  {name:<58}", end="", flush=True)
            agrees, verdict = _judge(device_id, compare, tolerance)
            print(verdict, flush=True)
            passed, failed = passed + agrees, failed + (not agrees)
    print(f"\n{passed} agree and {failed} failed, in {time.perf_counter() - started:.0f} s.")
    if failed:
        print("Please report this, with all of the text above.")
    return not failed


def _judge(device_id: int, compare: Callable[[], float], tolerance: float) -> tuple[bool, str]:
    try:
        with rm.use_cuda(), rm.use_device(device_id):
            difference = compare()
    except Exception as error:
        return False, f"FAILED  {type(error).__name__}: {error}"
    if difference <= tolerance:
        return True, f"ok      {difference:.1e}"
    return False, f"FAILED  {difference:.1e}, above {tolerance:.0e}"

"""What `make test-gpu` adds to pytest-xdist, which replaces a worker that dies.

The likeliest failures run first. A worker ends itself if a test hangs or ruins its CUDA context.
Each outcome is written down as it comes.
"""

import faulthandler
import itertools
import json
import os
from pathlib import Path

import pytest

import renom_like as rm

# Most likely to fail first. The simulated device executes our kernels' real PTX, but NVIDIA's
# libraries, graphs and streams are there only as we read their documentation.
LIKELIEST = [
    "tests/layers/test_convolution.py",
    "tests/rewrites/test_products.py",
    "tests/layers/test_sequences.py",
    "tests/models/test_capture.py",
    "tests/models/test_mixed_precision.py",
    "tests/cuda/test_trials.py",
    "tests/cuda/test_exchange.py",
    "tests/cuda/test_convolution_plans.py",
    "tests/cuda/test_affine.py",
    "tests/cuda/test_rnn.py",
    "tests/cuda/test_cudnn_limits.py",
    "tests/cuda/test_image_calls.py",
    "tests/cuda/test_batch_norm_calls.py",
    "tests/cuda/test_recurrent_calls.py",
    "tests/layers/test_pooling.py",
    "tests/layers/test_batch_normalization.py",
    "tests/test_joint_update.py",
    "tests/models/test_data.py",
]
NOT_RUN = "NOT RUN"
STDERR = pytest.StashKey[int]()
HAS_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, required=True, help="a file to add JSON lines to")
    parser.addoption("--patience", type=float, default=120, help="seconds until a test has hung")
    parser.addoption("--sample", type=int, help="run only so many tests of each file")


def pytest_configure(config):
    config.stash[STDERR] = os.dup(2)
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("outcomes")))


def file_of(item):
    return item.nodeid.partition("::")[0]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    ranks = {file: rank for rank, file in enumerate(LIKELIEST)}
    items.sort(key=lambda item: ranks.get(file_of(item), len(ranks)))
    if most := config.getoption("sample"):
        files = [list(tests) for _, tests in itertools.groupby(items, file_of)]
        items[:] = [test for tests in files for test in tests[:: -(-len(tests) // most)]]


def start_watchdog(config):
    """It prints the stack and exits, from a thread that needs no GIL."""
    patience = config.getoption("patience")
    faulthandler.dump_traceback_later(patience, exit=True, file=config.stash[STDERR])


@pytest.hookimpl(trylast=True)
def pytest_exception_interact(node):
    if isinstance(node, pytest.Item):
        node.stash[HAS_FAILED] = True
        start_watchdog(node.config)  # pytest stops it at a failure


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    start_watchdog(item.config)
    result = yield
    if item.stash.get(HAS_FAILED, False) and not gpus_answer():
        os._exit(1)
    faulthandler.cancel_dump_traceback_later()
    return result


def gpus_answer():
    """After an illegal access, every later call in the process fails."""
    try:
        for device_id in range(rm.cuGetDeviceCount()):
            with rm.use_device(device_id):
                rm.cuDeviceSynchronize()
    except rm.CudaError:
        return False
    return True


class Recorder:
    """Writes a line for each test when it is collected, and for each of its phases."""

    def __init__(self, path):
        self.path, self.has_listed = path, False

    def write(self, *records):
        with self.path.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def pytest_xdist_node_collection_finished(self, ids):
        if not self.has_listed:
            self.write(*({"test": test, "word": NOT_RUN} for test in ids))
        self.has_listed = True

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        record = {"test": report.nodeid, "seconds": getattr(report, "duration", 0)}
        if report.when == "call" or not report.passed:
            record["word"] = report.outcome.upper()
        if report.failed:
            text = report.longreprtext
            crash = getattr(report.longrepr, "reprcrash", None)
            cause = crash.message if crash else text.strip().splitlines()[-1]
            if report.when == "???":  # xdist's word for a test whose worker died
                cause = "The process crashed or hung. Its stack is in the log."
            record |= {"cause": " ".join(cause.split())[:200], "text": text}
        self.write(record)

"""The GPU tests are the same on a real card (--real-gpu) and on the simulated device."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

import renom_like as rm
from renom_like.core._op import routines
from renom_like.cuda import _kernel
from renom_like.cuda._copies import copies_arrive
from renom_like.cuda._device import get_device
from renom_like.cuda._elementwise import launches
from renom_like.cuda._memory import Pool
from renom_like.cuda._switches import current_device
from tests.judges.spills import refusing_spills

SIMULATED = os.environ.get("CUDASIM") == "1"

pytest.register_assert_rewrite("tests.support")
# The pool would hide an overrun inside a block. Tests that are about the pool turn it on.
os.environ.setdefault("RENOM_CUDA_POOL", "0")

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # a GPU machine without it leaves the property tests out
    collect_ignore_glob = ["*properties*"]
else:
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        max_examples=25,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run the GPU tests on a real card")
    parser.addoption("--full", action="store_true", help="add the whole matrix of types")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Plain `pytest` starts itself again on the simulated device."""
    if SIMULATED or config.getoption("real_gpu") or config.getoption("help"):
        return None
    simulator = [sys.executable, "-m", "tests.cudasim", "--devices", "2"]
    path = os.pathsep.join(filter(None, [str(config.rootpath), os.environ.get("PYTHONPATH")]))
    command = [*simulator, sys.executable, "-m", "pytest", *config.invocation_params.args]
    return subprocess.call(command, env=os.environ | {"PYTHONPATH": path})


def pytest_sessionstart(session):
    if session.config.getoption("real_gpu") and SIMULATED:
        raise pytest.UsageError("--real-gpu refuses to run on the simulated device.")
    if not rm.has_cuda():
        problem = rm.cuda._probe.probe().problem
        raise pytest.UsageError(f"The GPU tests have no device, and do not fall back. {problem}")


def pytest_ignore_collect(collection_path, config):
    """On a real card, the simulator's own tests and the judges have nothing to add."""
    if config.getoption("real_gpu") and collection_path.name in ("cudasim", "judges", "cpu"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
        if "simulator" in item.fixturenames:
            item.add_marker(pytest.mark.simulated)
        if item.get_closest_marker("full") and not config.getoption("full"):
            return False
        if config.getoption("real_gpu"):
            return item.get_closest_marker("gpu") and not item.get_closest_marker("simulated")
        if item.get_closest_marker("real"):
            item.add_marker(pytest.mark.skip(reason="needs the memory of a real GPU"))
        return True

    wanted = {item: bool(is_wanted(item)) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not wanted[item]])
    items[:] = [item for item in items if wanted[item]]


@pytest.fixture(autouse=True, scope="session")
def no_kernel_spills():
    """A test fails if it launches a kernel that spills registers on an H100."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernel, "compile_source", refusing_spills(_kernel.compile_source))
        yield


@pytest.fixture(autouse=True)
def fresh_state():
    """A test starts seeded and on the CPU, and its settings end with it."""
    rm.set_cuda_active(False)
    rm.set_renom_seed(0)
    names = [name for name in rm.config.__all__ if name != "using"]
    with rm.config.using(**{name: getattr(rm.config, name) for name in names}):
        yield


@pytest.fixture
def gpu(fresh_state):
    rm.set_cuda_active(True)
    assert rm.is_cuda_active()
    yield current_device()
    rm.cuDeviceSynchronize()  # so that a fault in queued work fails the test that caused it


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on each device."""
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["always", "never"])
def route(request, gpu):
    """Runs a test on the GPU through cuDNN, and through our own kernels."""
    rm.config.use_cudnn = request.param
    return request.param


@pytest.fixture
def two_gpus(gpu):
    if rm.cuGetDeviceCount() < 2:
        pytest.skip("this machine has one GPU")
    for pair in itertools.permutations(map(get_device, (0, 1))):
        copies_arrive(*pair)  # so that no test counts the first copy's trial


@pytest.fixture
def pool(gpu, monkeypatch):
    """The caching pool, as users have it."""
    monkeypatch.setenv("RENOM_CUDA_POOL", "1")
    monkeypatch.setattr(gpu, "pool", Pool(gpu.context, gpu.id))
    return gpu.pool


@pytest.fixture
def fresh_launches(gpu):
    """For a test that changes the limits from which elementwise launches are worked out."""
    launches.clear()
    routines.clear()
    yield
    launches.clear()
    routines.clear()


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler


@pytest.fixture
def simulator(gpu):
    """The simulated device's counters and injected faults."""
    from tests.cudasim import control

    return control

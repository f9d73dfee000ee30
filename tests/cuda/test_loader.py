"""The loader among other copies of NVIDIA's libraries, as real machines have them."""

import subprocess

import pytest

from tests.support import run_python

pytestmark = pytest.mark.simulated
PRELUDE = "import ctypes, sys\nfrom renom_like.cuda import _cudnn, _loader\n"


def fake(folder, soname, source=""):
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        f"-Wl,-soname,{soname}",
        "-xc",
        "-",
        "-o",
        folder / soname,
    ]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / soname


def printed(program, folder):
    """With the real wheels, and `folder` as the system's library path."""
    variables = {"RENOM_CUDA_LIBRARY_PATH": None, "LD_LIBRARY_PATH": str(folder)}
    return run_python(PRELUDE + program, folder, **variables).stdout


def test_the_parts_of_another_cudnn_on_the_library_path_are_not_taken(tmp_path):
    for part in ("graph", "ops", "heuristic"):
        fake(tmp_path, f"libcudnn_{part}.so.9")
    program = "_cudnn.Descriptor(17); print(sys.argv[1] in open('/proc/self/maps').read())"
    assert printed(program, tmp_path) == "False\n"


def test_a_library_that_is_already_loaded_is_used_and_reported(tmp_path):
    other = fake(tmp_path, "libcurand.so.10")
    program = "ctypes.CDLL('libcurand.so.10'); _loader.CURAND.load(); print(_loader.CURAND.origin)"
    assert printed(program, tmp_path) == f"{other} (already loaded)\n"


@pytest.mark.parametrize("major", [12, 13])
def test_with_two_cudas_in_the_system_that_of_cudnn_is_chosen(tmp_path, major):
    files = {each: fake(tmp_path, f"libnvrtc.so.{each}") for each in (12, 13)}
    fake(tmp_path, "libcudnn.so.9", f"long cudnnGetCudartVersion(void) {{ return {major}000; }}")
    program = """
_loader.installed_files = lambda wheel: []
import cuda.pathfinder, types
in_the_system = types.SimpleNamespace(abs_path="libcudnn.so.9")  # it would find the wheel's
cuda.pathfinder.load_nvidia_dynamic_lib = lambda name: in_the_system
_loader.NVRTC.load()
print(_loader.NVRTC.origin)
"""
    assert printed(program, tmp_path) == f"{files[major]} (the system's loader)\n"


SLOW_NCCL = """
#include <stdlib.h>
#include <unistd.h>
static volatile int inside;
int ncclGetUniqueId(void* id) { inside = 1; usleep(200000); return inside = 0; }
__attribute__((destructor)) static void take_apart(void) { if (inside) abort(); }
"""


def test_exit_waits_for_a_daemon_thread_that_is_inside_a_library(tmp_path):
    fake(tmp_path, "libnccl.so.2", SLOW_NCCL)
    program = """
import threading, time
from renom_like.cuda import _nccl
_nccl.unique_id()
threading.Thread(target=lambda: [_nccl.unique_id() for _ in range(99)], daemon=True).start()
time.sleep(0.02)
print("ended")
"""
    assert run_python(program, RENOM_CUDA_LIBRARY_PATH=str(tmp_path)).stdout == "ended\n"


@pytest.mark.parametrize(
    ("driver", "pytorch", "extra", "is_named"),
    [
        (None, None, "cuda13", False),
        (13000, None, "cuda13", False),
        (12080, None, "cuda12", False),
        (13000, 13, "cuda13", True),
        (13000, 12, "cuda12", True),
        (12080, 13, "cuda12", False),
    ],
)
def test_the_advice_suits_the_driver_and_an_installed_pytorch(
    tmp_path, driver, pytorch, extra, is_named
):
    source = f"int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}"
    fake(tmp_path, "libcuda.so.1", source) if driver else (tmp_path / "libcuda.so.1").touch()
    folder = tmp_path / "torch-2.13.0.dist-info"
    folder.mkdir()
    needs = f"nvidia-cudnn-cu{pytorch}==9.20.0.48" if pytorch else "sympy"
    (folder / "METADATA").write_text(f"Name: torch\nVersion: 2.13.0\nRequires-Dist: {needs}\n")
    program = PRELUDE + "sys.path.insert(0, sys.argv[1]); print(_loader.install_advice())"
    advice = run_python(program, tmp_path, RENOM_CUDA_LIBRARY_PATH=str(tmp_path)).stdout
    assert f"For the {extra} extra" in advice and ("torch==2.13.0" in advice) == is_named

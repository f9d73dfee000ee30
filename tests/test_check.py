"""`python -m renom_like check`, and what a user is told when CUDA cannot be used."""

import os
import sys
from pathlib import Path

import pytest

from renom_like import _check
from renom_like.cuda import _loader, _probe
from tests.support import run_python

CHECK = ["-m", "renom_like", "check"]
USE = """
import warnings
warnings.simplefilter("always")
for _ in range(2):
    print(rm.is_cuda_active(), float(rm.sum(np.ones(3))))
"""
STAYS_ON_THE_CPU = "False 3.0\n" * 2


def simulated(options, *command, **keywords):
    return run_python(
        ["-m", "tests.cudasim", *options.split(), sys.executable, *command], **keywords
    )


@pytest.fixture
def folder_without(simulator, tmp_path):
    """A folder of the stand-ins in which one is an empty file, which cannot be loaded."""

    def make(name):
        for file in Path(os.environ["RENOM_CUDA_LIBRARY_PATH"]).glob("lib*.so.*"):
            link = tmp_path / file.name
            link.touch() if file.name.startswith(f"{name}.so") else link.symlink_to(file)
        return str(tmp_path)

    return make


@pytest.mark.gpu
def test_the_check_reports_the_machine_and_every_route_agrees():
    report = run_python(CHECK, NCCL_SOCKET_IFNAME="lo").stdout
    assert "and 0 failed" in report
    for words in ["compute capability", "libcuda.so.1", "libcudnn.so.9", "libnccl.so.2"]:
        assert words in report
    for engine in ["cuDNN", "cuBLAS", "cuBLASLt", "cuRAND", "NCCL", "kernel"]:
        assert f"\n  {engine}: " in report


def test_each_comparison_runs_through_the_library_that_it_names(simulator):
    for name, compare, _ in _check.comparisons(brief=False):
        if not name.endswith("float32"):
            continue
        with simulator.counting() as added:
            compare()
        engine = name.partition(":")[0]
        expected = "cuLaunchKernel" if engine == "kernel" else engine.lower()
        assert any(call.lower().startswith(expected.lower()) for call in added), name
        assert any(call.startswith("cudnn") for call in added) == (engine == "cuDNN"), name


def test_the_check_fails_on_wrong_numbers_and_on_errors(simulator, monkeypatch, capsys):
    chosen = [each for each in _check.comparisons(brief=True) if "product" in each[0]]
    monkeypatch.setattr(_check, "comparisons", lambda brief: chosen)
    with simulator.injected("cublasGemmEx=13"):
        assert not _check.check()
    assert "FAILED  CudaError: cuBLAS: cublasGemmEx" in capsys.readouterr().out
    _check.rm.config.allow_tf32 = True
    assert not _check.check()
    assert "above 5e-05" in capsys.readouterr().out


def test_the_check_fails_if_nccl_cannot_start_but_not_if_it_is_missing(folder_without):
    program = "from renom_like import _check; _check.comparisons = lambda brief: (); "
    program += "print(_check.check())"
    report = simulated("--devices 2 --inject ncclCommInitRank=2", "-c", program).stdout
    assert "FAILED  CudaError: NCCL: nccl" in report and report.endswith("False\n")
    report = run_python(program, RENOM_CUDA_LIBRARY_PATH=folder_without("libnccl")).stdout
    assert "NCCL          MISSING" in report and report.endswith("True\n")


def test_without_a_driver_work_stays_on_the_cpu_and_asking_for_cuda_says_why(folder_without):
    folder = folder_without("libcuda")
    result = run_python(USE, RENOM_CUDA_LIBRARY_PATH=folder)
    assert (result.stdout, result.stderr) == (STAYS_ON_THE_CPU, "")
    asked = run_python("rm.set_cuda_active(True)" + USE, RENOM_CUDA_LIBRARY_PATH=folder)
    assert asked.stdout == STAYS_ON_THE_CPU
    failed = run_python("rm.curand_generator()", succeeds=False, RENOM_CUDA_LIBRARY_PATH=folder)
    report = run_python(CHECK, succeeds=False, RENOM_CUDA_LIBRARY_PATH=folder)
    for text in (asked.stderr, failed.stderr, report.stdout):
        assert "libcuda.so.1" in text
        assert "Install NVIDIA's driver" in text


@pytest.mark.parametrize("name", ["libcudnn", "libcublasLt", "libcurand", "libnvrtc"])
def test_a_gpu_without_a_library_warns_once_with_the_cure(folder_without, name):
    folder = folder_without(name)
    result = run_python(USE, RENOM_CUDA_LIBRARY_PATH=folder)
    assert result.stdout == STAYS_ON_THE_CPU
    assert result.stderr.count("CUDA is not usable") == 1
    report = run_python(CHECK, succeeds=False, RENOM_CUDA_LIBRARY_PATH=folder).stdout
    assert "GPU 0         NVIDIA H100" in report
    for text in (result.stderr, report):
        assert name in text
        assert "For the cuda1" in text and "pip install" in text


def test_a_library_that_is_nowhere_lists_the_places_tried(monkeypatch):
    import cuda.pathfinder

    def not_found(name):
        raise cuda.pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(cuda.pathfinder, "load_nvidia_dynamic_lib", not_found)
    library = _loader.Library("cuNONE", "none", "libnone.so.{}", {12: "none-12", 13: "none-13"})
    with pytest.raises(_check.rm.CudaUnavailableError, match=r"cuNONE was not found.*wheels.*pip"):
        library.load()


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--devices 0", "sees no GPU"),
        ("--driver-version 11080", "driver supports CUDA 11.8, but the libraries are for CUDA 1"),
        ("--capability 3.5", "does not support a GPU of compute capability 3.5"),
        ("--capability 7.0", "support a GPU of compute capability 7.0"),
        ("--inject cuInit=3", "spawn"),
        ("--inject cuInit=803", "after a driver update, restart"),
    ],
)
def test_the_check_names_what_does_not_fit(options, words):
    assert words in simulated(options, *CHECK, succeeds=False).stdout


def test_libraries_of_two_majors_are_refused(gpu, monkeypatch):
    other = 25 - _probe._cudnn.cuda_major()
    monkeypatch.setattr(_probe._cudnn, "cuda_major", lambda: other)
    assert f"cuDNN is for CUDA {other}. Uninstall" in _probe.mismatch(1)


@pytest.mark.gpu
def test_a_gpu_is_used_by_default_but_import_does_not_touch_it():
    program = "print('libcuda' in open('/proc/self/maps').read(), rm.is_cuda_active())"
    assert run_python(program).stdout == "False True\n"
    assert run_python(program, RENOM_DEVICE="cpu").stdout == "False False\n"
    assert 'only be "cpu"' in run_python(program, succeeds=False, RENOM_DEVICE="tpu").stderr


@pytest.mark.full
@pytest.mark.simulated
@pytest.mark.parametrize("capability", ["7.5", "8.0", "12.0"])
def test_the_check_passes_on_other_architectures(capability):
    assert "and 0 failed" in simulated(f"--capability {capability}", *CHECK).stdout

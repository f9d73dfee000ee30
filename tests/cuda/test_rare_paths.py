"""Paths that ordinary training never takes: full caches, failing plans and odd installations."""

import pickle
import types
from pathlib import Path

import cuda.pathfinder
import numpy as np
import pytest

import renom_like as rm
from renom_like.cuda import (
    _compiler,
    _convolution,
    _convolution_routes,
    _cudnn_graph,
    _loader,
    _probe,
)
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import Kernel
from tests.ops import image_references as references
from tests.support import assert_close, normal

X, W = normal(1, 2, 4, 4), normal(2, 2, 3, 3)


@pytest.fixture
def no_plans(gpu, monkeypatch):
    monkeypatch.setattr(_convolution, "_plans", {})
    monkeypatch.setattr(_convolution_routes, "_declined", set())


def check_convolution(x=X):
    assert_close(rm.conv2d(x, W, None), references.convolution(x, W, None))


def formula(function, x):
    return Formula(function, "planted")(x)


def failure(code):
    def fail(*arguments):
        raise rm.CudaError("Planted.", "cuDNN", code=code)

    return fail


def test_a_full_cache_of_plans_starts_again(no_plans, monkeypatch):
    monkeypatch.setattr(_convolution, "_MOST_PLANS", 2)
    for batch in (1, 2, 3):
        check_convolution(normal(batch, 2, 4, 4))
    assert len(_convolution._plans) == 1


def test_a_full_memory_of_refusals_starts_again(no_plans, simulator, monkeypatch):
    monkeypatch.setattr(_convolution_routes, "_MOST_DECLINED", 2)
    with simulator.injected("no-cudnn-engine"):
        for batch in (1, 2, 3):
            check_convolution(normal(batch, 2, 4, 4))
    assert len(_convolution_routes._declined) == 1


def test_a_remembered_plan_that_no_longer_fits_is_replaced(no_plans):
    check_convolution()
    ((key, plan),) = _convolution._plans.items()

    def no_room(*arguments):
        raise rm.OutOfMemoryError("Planted.", "cuDNN")

    _convolution._plans[key] = stale = types.SimpleNamespace(run=no_room, in_use=plan)
    check_convolution()
    assert _convolution._plans[key] is not stale


def test_a_failure_of_cudnn_as_a_whole_tries_no_other_engine(no_plans, simulator):
    with (
        simulator.injected("cudnnBackendExecute=1002"),
        simulator.counting() as added,
        pytest.raises(rm.CudaError, match="cudnnBackendExecute"),
    ):
        check_convolution()
    assert added["cudnnBackendExecute"] == 1


@pytest.mark.parametrize("code", [1002, 4000])
def test_a_failure_to_plan_is_told_and_not_taken_for_a_refusal(no_plans, monkeypatch, code):
    monkeypatch.setattr(_cudnn_graph, "_plan", failure(code))
    if code == 4000:  # which is one engine's, so "auto" says so and steps aside
        with pytest.warns(RuntimeWarning, match="Planted"):
            check_convolution()
        rm.config.use_cudnn = "always"
    with pytest.raises(rm.CudaError, match="Planted"):
        check_convolution()


def test_the_fallback_heuristics_serve_when_the_first_fail(no_plans, monkeypatch):
    c, descriptor, modes = rm.cuda._constants, _cudnn_graph.Descriptor, []

    def without_mode_a(kind, attributes):
        modes.extend(attributes.get(c.CUDNN_ATTR_ENGINEHEUR_MODE, (None, []))[1])
        if modes == [c.CUDNN_HEUR_MODE_A]:
            modes.append("failed")
            failure(3000)()
        return descriptor(kind, attributes)

    monkeypatch.setattr(_cudnn_graph, "Descriptor", without_mode_a)
    rm.config.use_cudnn = "always"
    check_convolution()
    assert modes == [c.CUDNN_HEUR_MODE_A, "failed", c.CUDNN_HEUR_MODE_FALLBACK]


def test_an_old_cudnn_gets_no_convolution_over_three_axes(no_plans, monkeypatch):
    monkeypatch.setattr(_convolution._cudnn, "version", lambda: (9, 14, 0))
    layer, x = rm.Conv3d(2, 2), normal(1, 1, 3, 3, 3)
    y = layer(x)
    assert_close(y, references.convolution(x, layer.params.w.as_ndarray(), None))
    assert not _convolution._plans
    with rm.config.using(use_cudnn="always"), pytest.raises(rm.CudaError, match=r"before 9\.15"):
        layer(x)


def test_a_launch_is_tried_again_with_the_pool_emptied(pool, simulator):
    x = rm.GPUValue([1.0])
    rm.GPUValue(shape=1 << 20)
    with simulator.injected("cuLaunchKernel=2@1"), simulator.counting() as added:
        y = x + x
    assert (added["cuLaunchKernel"], added["cuMemFree_v2"], float(y)) == (2, 1, 2)


def test_a_gpuvalue_moves_between_the_host_and_the_device(gpu):
    values, out = normal(2, 3), np.empty((3, 2))
    array = rm.GPUValue(shape=(2, 3), dtype=np.float64)
    array.to_gpu(values)
    assert array.T.to_cpu(out) is out and np.array_equal(out, values.T)
    back = pickle.loads(pickle.dumps(array))
    assert repr(back) == "GPUValue(shape=(2, 3), dtype=float64, device_id=0)"
    assert_close(back @ values.T, values @ values.T)
    assert_close(array.zeros_like_me(), np.zeros((2, 3)), 0)
    assert [bool(rm.GPUValue([each])) for each in (0, 2)] == [False, True]
    with rm.cuda.cudnn_handler() as handle:
        assert repr(handle) == "<cuDNN handle of GPU 0>"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: rm.GPUValue(), ValueError, "an array or a shape"),
        (lambda x: rm.GPUValue(shape=(2, -1)), rm.ShapeError, "no negative sizes"),
        (lambda x: x.to_cpu(np.empty(3)), rm.ShapeError, "equal shapes"),
        (lambda x: np.asarray(x, copy=False), ValueError, "without a copy"),
        (lambda x: len(x.sum()), TypeError, "0-d"),
        (lambda x: rm.Node(x).set_gpu(np.ones(2)), TypeError, "takes a GPUValue"),
        (lambda x: rm.curand_generator().rand_bernoulli(x, 2), ValueError, "from 0 to 1"),
        (lambda x: rm.cuda.elementwise(None, "z = 1"), TypeError, "Parameters are a text"),
        (lambda x: rm.cuda.elementwise("float* x", 1), TypeError, "text of CUDA C"),
        (lambda x: Kernel("f", "__global__ void f(int32 n) {}")(1, 1), TypeError, "At least one"),
        (lambda x: formula(lambda a: np.cumsum(a), x), NotImplementedError, "cannot use cumsum"),
        (lambda x: formula(lambda a: a or a, x), TypeError, "cannot branch"),
        (lambda x: formula(lambda a: a * np.inf, x), NotImplementedError, "constant inf"),
    ],
)
def test_a_mistake_is_named(gpu, call, error, words):
    with pytest.raises(error, match=words):
        call(rm.GPUValue(np.ones(2)))


def test_kernels_are_kept_in_the_users_cache_folder(monkeypatch):
    monkeypatch.delenv("RENOM_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    assert _compiler.cache_folder() == Path("/caches/renom_like")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert _compiler.cache_folder() == Path.home() / ".cache/renom_like"


def test_a_driver_that_starts_with_no_device_is_no_gpu(monkeypatch):
    monkeypatch.setattr(_probe._driver, "start", lambda: 0)
    findings = _probe.probe.__wrapped__()
    assert "sees no GPU" in findings.problem and not findings.has_gpu


# C's maths library, whose soname ends in 6, stands for one of NVIDIA's.


@pytest.mark.parametrize(
    ("wheels", "wheel_majors", "origin"),
    [
        ({}, [], "the system's loader"),
        ({6: "none"}, [6], "already loaded"),
        ({6: "none"}, [], "the system's loader"),
    ],
)
def test_a_library_outside_the_wheels(monkeypatch, wheels, wheel_majors, origin):
    monkeypatch.setattr(_loader, "wheel_majors", lambda: wheel_majors)
    monkeypatch.setattr(_loader, "_system_majors", lambda: [6])
    monkeypatch.setattr(_loader, "install_advice", lambda *major: "")
    library = _loader.Library("Maths", "m", "libm.so.{}" if wheels else "libm.so.6", wheels)
    assert library.address("cos") and origin in library.origin
    with pytest.raises(rm.CudaUnavailableError, match="too old: it has no cudnnCos"):
        library.address("cudnnCos")


def test_a_library_that_only_pathfinder_finds(monkeypatch):
    found = types.SimpleNamespace(abs_path="libm.so.6", found_via="conda")
    monkeypatch.setattr(cuda.pathfinder, "load_nvidia_dynamic_lib", lambda name: found)
    library = _loader.Library("Maths", "m", "libnone.so.{}", {12: "none", 13: "none"})
    assert library.address("cos") and "conda" in library.origin


def test_a_cudnn_of_the_system_decides_the_major(gpu, monkeypatch):
    found = types.SimpleNamespace(abs_path=_loader.CUDNN.load()._name)
    monkeypatch.setattr(cuda.pathfinder, "load_nvidia_dynamic_lib", lambda name: found)
    assert _loader._system_majors.__wrapped__() == [_probe._cudnn.cuda_major()]
    found.abs_path = "libnone.so.9"
    assert _loader._system_majors.__wrapped__() == []

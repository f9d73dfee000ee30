"""Convolution and its two gradients through cuDNN, with the same functions as `cpu` has.

cuDNN is always given channels-last arrays without gaps, which is what tensor cores read. Its
float32 engines without TF32 transpose them, in a workspace as large as x and y together.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from renom_like import _dtypes, config
from renom_like._layout import Shape
from renom_like._window import Window
from renom_like.cuda import _cudnn, _epilogues, _replay
from renom_like.cuda import _cudnn_graph as graph
from renom_like.cuda import _cudnn_tuning as tuning
from renom_like.cuda._array import common_device
from renom_like.cuda._convolution_graphs import (
    BACKWARD_DATA,
    BACKWARD_FILTER,
    FORWARD,
    Direction,
    Problem,
)
from renom_like.cuda._device import Device
from renom_like.cuda._routes import declined
from renom_like.cuda._windows import dense_images, empty_images
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import CudaError, OutOfMemoryError, _NoEngineError

FIRST_WITH_SOUND_3D = (9, 15)
# Unless a filter's channels are a multiple of this, the best tensor-core engines cannot flip it.
_CHANNELS_TO_FLIP = 32
_MOST_PLANS = 2048
# By device, problem, and whether it was timed. None stands for an epilogue that has no engine,
# or one whose ReLU loses NaN.
_plans: dict[tuple[int, Problem, bool], graph.Plan | None] = {}


def _run(device: Device, problem: Problem, arrays: tuple[GPUValue, ...]) -> bool:
    """Run the remembered plan, or else the best one that works and whose workspace fits.

    It says whether it did. Only a problem with an epilogue is declined without an error.
    """
    timed = tuning.is_asked_for()
    key = device.id, problem, timed
    if timed and key not in _plans and not _replay.can_wait():
        key = device.id, problem, False
    try:
        if plan := _plans.get(key):
            plan.run(device, arrays)
        if plan or key in _plans:
            return plan is not None
    except OutOfMemoryError:
        device.stream.synchronize()  # the plan is about to be replaced, and work may still use it
    has_relu = "relu" in problem.epilogue
    if has_relu and not _replay.can_wait():
        return False
    if len(problem.window.size) == 3 and _cudnn.version() < FIRST_WITH_SOUND_3D:
        raise _NoEngineError(
            "cuDNN before 9.15 can give wrong results for 3-D convolutions. Update it, or set "
            'config.use_cudnn = "auto".',
            "cuDNN",
        )
    first = tuning.fastest(device, problem, arrays) if key[2] else []
    candidates = itertools.chain(first, problem.plans(device.cudnn))
    try:
        plan = _first_that_runs(device, candidates, arrays)
        if plan and has_relu:
            plan = _if_it_keeps_nan(device, plan, arrays)
    except CudaError as error:
        if not problem.epilogue or not graph.another_may_work(error):
            raise
        plan = None
    if plan is None and not problem.epilogue:
        raise declined(f"has no engine for {problem} on GPU {device.id}, with {problem.window}")
    if len(_plans) >= _MOST_PLANS:
        device.stream.synchronize()  # queued work may still use a plan's code
        for old in [each for each in list(_plans) if each[0] == device.id]:
            del _plans[old]
    _plans[key] = plan
    return plan is not None


def _first_that_runs(
    device: Device, plans: Iterable[graph.Plan], arrays: tuple[GPUValue, ...]
) -> graph.Plan | None:
    """If some were tried and none ran, it raises the first failure."""
    failure: CudaError | None = None
    for plan in plans:
        try:
            plan.run(device, arrays)
        except CudaError as error:
            if not graph.another_may_work(error):
                raise
            device.stream.synchronize()  # raises if the failure has ruined the context
            failure = failure or error.with_traceback(None)
        else:
            return plan
    try:
        if failure:
            raise failure
        return None
    finally:
        del failure  # or the traceback and this frame would keep each other, and the arrays


def _if_it_keeps_nan(
    device: Device, plan: graph.Plan, arrays: tuple[GPUValue, ...]
) -> graph.Plan | None:
    """The trial overwrites y, so a plan that passes is run again. The biases are the last array."""
    x, w, y, *addend, _ = arrays
    if not _epilogues.keeps_nan(lambda w, b: plan.run(device, (x, w, y, *addend, b)), w, y):
        return None
    plan.run(device, arrays)
    return plan


def _flipped(w: GPUValue) -> GPUValue:
    """A view of a filter with its spatial axes reversed."""
    return w._view_by_numpy(lambda array: np.flip(array, tuple(range(2, array.ndim))))


def _we_flip(w_shape: Shape, dtype: np.dtype) -> bool:
    """Whether a copy flips the filter for the forward pass, and its gradient. It is small then."""
    has_tensor_cores = dtype.itemsize == 2 or (dtype == _dtypes.FLOAT32 and config.allow_tf32)
    return has_tensor_cores and w_shape[1] % _CHANNELS_TO_FLIP != 0 and max(w_shape[2:]) > 1


def _readable(array: GPUValue) -> GPUValue:
    array = dense_images(array) if array.ndim > 1 else array._dense()
    return array.copy() if array._ptr % graph.ALIGNMENT else array


def _convolve(
    direction: Direction,
    arrays: tuple[GPUValue, ...],
    window: Window,
    flip: bool,
    epilogue: tuple[str, ...] = (),
) -> bool:
    """Compute the one of x, w and y that `direction` gives, and say whether cuDNN did."""
    device, dtype = common_device(arrays), arrays[0].dtype
    shapes = tuple(array.shape for array in arrays[:3])
    flip = flip and max(window.size) > 1
    problem = Problem(direction, dtype, shapes, window, flip, graph.refused_notes(dtype), epilogue)
    with device.lock:
        return _run(device, problem, arrays)


def convolution(
    x: GPUValue,
    w: GPUValue,
    b: GPUValue | None,
    window: Window,
    groups: int,
    flip: bool,
    addend: GPUValue | None = None,
    relu: bool = False,
) -> GPUValue:
    """x (N, C, ...) with w (K, C / groups, ...), plus K biases and the addend, and then ReLU."""
    y = empty_images(x, (len(x), len(w), *window.output_size(x.shape[2:])))
    if not (x.size and w.size and y.size):
        return _epilogues.finished(y._clear(), b, addend, relu)
    if flip and _we_flip(w.shape, w.dtype):
        w, flip = _flipped(w), False
    arrays = _readable(x), _readable(w), y
    if b is not None or addend is not None or relu:
        terms = {} if addend is None else {"addend": _readable(addend)}
        terms["bias"] = x._empty((len(w),))._clear() if b is None else _readable(b.reshape(-1))
        epilogue = (*terms, "relu") if relu else (*terms,)
        if _convolve(FORWARD, (*arrays, *terms.values()), window, flip, epilogue):
            return y
    _convolve(FORWARD, arrays, window, flip)
    return _epilogues.finished(y, b, addend, relu)


def convolution_backward_data(
    dy: GPUValue, w: GPUValue, x_shape: Shape, window: Window, groups: int, flip: bool
) -> GPUValue:
    """The gradient of x."""
    dx = empty_images(dy, x_shape)
    if not (dx.size and w.size and dy.size):
        return dx._clear()
    _convolve(BACKWARD_DATA, (dx, _readable(w), _readable(dy)), window, flip)
    return dx


def convolution_backward_filter(
    x: GPUValue, dy: GPUValue, w_shape: Shape, window: Window, groups: int, flip: bool
) -> GPUValue:
    """The gradient of w."""
    dw = empty_images(x, w_shape)
    if not (x.size and dw.size and dy.size):
        return dw._clear()
    we_flip = flip and _we_flip(w_shape, x.dtype)
    _convolve(BACKWARD_FILTER, (_readable(x), dw, _readable(dy)), window, flip and not we_flip)
    return _flipped(dw) if we_flip else dw

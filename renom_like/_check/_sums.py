"""The two ways in which GPUs sum their gradients."""

from collections.abc import Callable, Iterator

import numpy as np

import renom_like as rm
from renom_like.cuda import _loader
from renom_like.cuda._device import get_device
from renom_like.cuda._trials import difference
from renom_like.distributed._gpu_sums import Summer, nccl_summer, sum_by_copies


def _difference(add_up: Summer) -> float:
    """Over 4 MB from each GPU, of whole numbers, whose sums are exact in any order."""
    shape = rm.cuGetDeviceCount(), 1 << 20
    terms = np.random.default_rng(0).integers(1, 1000, shape).astype(np.float32)
    arrays = [rm.GPUValue._upload(get_device(at), each) for at, each in enumerate(terms)]
    add_up(arrays)
    return difference(arrays, [terms.sum(axis=0)] * len(arrays))


def sums() -> Iterator[tuple[str, Callable[[], float], float]]:
    """As `comparisons`. NCCL may be missing, since training does without it."""
    device_ids = tuple(range(rm.cuGetDeviceCount()))
    if len(device_ids) > 1:
        yield "copies between GPUs", lambda: _difference(sum_by_copies), 0
    if _loader.NCCL.origin:
        yield "NCCL: a sum, float32", lambda: _difference(nccl_summer(device_ids)), 0

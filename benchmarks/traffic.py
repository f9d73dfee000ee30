"""The bytes that each memory-bound GPU kernel moves, over those that its passes need.

    python -m tests.cudasim python -m benchmarks.traffic [WORD ...]

These are the simulated device's counts of the PTX's accesses to global memory, and no speed. It
has no cache, so a value that is read twice counts twice. Words choose among the rows.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like._window import Window
from renom_like.core._op import constant
from renom_like.cuda import _embedding, _epilogues, _pooling
from renom_like.cuda._counters import Counters
from renom_like.cuda._replay import capturing
from renom_like.layers._fused_batch_norm import FusedBatchNorm, Norm
from renom_like.layers._fused_cross_entropy import FusedCrossEntropy
from renom_like.layers._standardize import Standardize
from tests.cudasim import control

TARGET = 1.2


class Row(NamedTuple):
    """`passes` says in words what the `needed` bytes are."""

    name: str
    passes: str
    needed: float
    run: Callable[[], Any]


def array(*shape: int, dtype: Any = bfloat16) -> Any:
    """On the GPU, and channels-last if it has four axes."""
    order = (0, 2, 3, 1) if len(shape) == 4 else tuple(range(len(shape)))
    values = np.random.default_rng(0).random([shape[axis] for axis in order], np.float32)
    return rm.GPUValue(values, dtype=dtype).transpose(np.argsort(order))


def variable(*shape: int, dtype: Any = bfloat16) -> Any:
    return rm.Variable(array(*shape, dtype=dtype), dtype=dtype)


def backward_of(forward: Callable[[], Any]) -> Callable[[], Any]:
    """The backward pass of one op alone."""
    y = forward()
    dy = y._data.copy()
    return lambda: y._send_gradients(rm.Grads(_variables_only=True), dy, {})


def both_ways(
    name: str, forward: Callable[[], Any], *needs: tuple[str, float]
) -> Iterator[Row]:  # fmt: skip
    yield Row(name, *needs[0], forward)
    yield Row(f"{name}, backward", *needs[1], backward_of(forward))


def formulas() -> Iterator[Row]:
    x, wide = variable(16, 64, 56, 56), array(16, 64, 56, 56, dtype=np.float32)
    size, bias, data = x.nbytes, variable(1, 64, 1, 1), x._data
    yield Row("add", "read 2, write 1", 3 * size, lambda: x + x)
    yield Row("add a value for each channel", "read 1, write 1", 2 * size, lambda: x + bias)
    needs = ("read x, write y", 2 * size), ("read y and dy, write dx", 3 * size)
    yield from both_ways("ReLU", lambda: rm.relu(x), *needs)
    yield Row("cast from float32", "read 1, write 1", 3 * size, lambda: wide._as(x.dtype))
    yield Row("copy to channels first", "read 1, write 1", 2 * size, data._dense)
    images = array(8, 3, 224, 224)._dense()
    yield Row(
        "copy 3 channels to channels last", "read 1, write 1", 2 * images.nbytes,
        lambda: images._dense((0, 2, 3, 1)),
    )  # fmt: skip
    yield Row("sum of all", "read 1", size, data.sum)
    yield Row("sum of each channel", "read 1", size, lambda: data.sum((0, 2, 3)))
    maps = array(32, 2048, 7, 7)
    yield Row("mean of each map", "read 1", maps.nbytes, lambda: maps.mean((2, 3)))


def normalizations() -> Iterator[Row]:
    x, other = variable(8, 256, 28, 28), variable(8, 256, 28, 28)
    w, b, *second = (variable(1, 256, 1, 1, dtype=np.float32) for _ in range(4))
    size, one = x.nbytes, (Norm(1e-5),)
    yield from both_ways(
        "batch norm, ReLU",
        lambda: FusedBatchNorm((x, w, b, None, None, None), one, True),
        ("read x twice, write y", 3 * size),
        ("read x and dy twice, write dx", 5 * size),
    )
    yield from both_ways(
        "batch norm, add, ReLU",
        lambda: FusedBatchNorm((x, w, b, other, None, None), one, True),
        ("read x twice and the addend, write y", 4 * size),
        ("read x and dy twice, write 2 gradients", 6 * size),
    )
    yield from both_ways(
        "two batch norms, add, ReLU",
        lambda: FusedBatchNorm((x, w, b, other, *second), one * 2, True),
        ("read each x twice, write y", 5 * size),
        ("for each: read x and dy twice, write dx", 10 * size),
    )
    rows = variable(4096, 1024)
    yield from both_ways(
        "layer norm",
        lambda: Standardize(rows, None, None, (1,), 1e-5),
        ("read x twice, write y", 3 * rows.nbytes),
        ("read x and dy twice, write dx", 5 * rows.nbytes),
    )


def losses() -> Iterator[Row]:
    x = variable(256, 1000)
    size, labels = x.nbytes, constant(rm.GPUValue(np.arange(256)))
    one_hot = constant(array(256, 1000, dtype=np.float32))
    needs = ("read x twice, write y", 3 * size), ("read y and dy twice, write dx", 5 * size)
    yield from both_ways("softmax", lambda: rm.softmax(x), *needs)
    yield from both_ways(
        "cross entropy of labels",
        lambda: FusedCrossEntropy(x, labels, None, None),
        ("read x", size),
        ("read x, write dx", 2 * size),
    )
    yield from both_ways(
        "cross entropy of one-hot targets",
        lambda: FusedCrossEntropy(x, one_hot, None, 256.0),
        ("read x twice and the targets", 4 * size),
        ("read x and the targets, write dx", 4 * size),
    )


def poolings() -> Iterator[Row]:
    x = array(2, 64, 112, 112)
    for size, padding in [(2, 0), (3, 1)]:
        yield from _poolings(f"{size}x{size}", x, Window.for_pooling(2, size, 2, padding))


def _poolings(name: str, x: Any, window: Window) -> Iterator[Row]:
    y, positions = _pooling.max_pool(x, window)
    needed = x.nbytes + y.nbytes
    yield Row(
        f"max pooling {name}", "read x, write y and a byte for each", needed + y.size,
        lambda: _pooling.max_pool(x, window),
    )  # fmt: skip
    yield Row(
        f"max pooling {name}, backward", "read dy and the bytes, write dx", needed + y.size,
        lambda: _pooling.max_pool_backward(y, positions, x.shape, window),
    )  # fmt: skip
    yield Row(
        f"average pooling {name}", "read x, write y", needed,
        lambda: _pooling.average_pool(x, window),
    )  # fmt: skip
    yield Row(
        f"average pooling {name}, backward", "read dy, write dx", needed,
        lambda: _pooling.average_pool_backward(y, x.shape, window),
    )  # fmt: skip


def embeddings() -> Iterator[Row]:
    w, rows = array(10_000, 128, dtype=np.float32), rm.GPUValue(np.arange(4096) * 2)
    z = _embedding.look_up(rows, w)
    yield Row(
        "embedding", "read and write the rows", 2 * z.nbytes, lambda: _embedding.look_up(rows, w)
    )
    yield Row(
        "embedding, backward", "read dz, read and write its rows of dw", 3 * z.nbytes,
        lambda: _embedding.add_rows(rows, z, w.shape),
    )  # fmt: skip


def gradients_of_biases() -> Iterator[Row]:
    y = array(8, 64, 56, 56)
    yield Row(
        "ReLU's mask and the bias's gradient", "read y and dy, write dx", 3 * y.nbytes,
        lambda: _epilogues.relu_backward_sum(y, y),
    )  # fmt: skip


def batches() -> Iterator[Row]:
    data, order = array(512, 784, dtype=np.float32), rm.GPUValue(np.arange(512)[::-1])
    counters, batch, x = Counters(data._device), data._empty((128, 784)), variable(8, 64, 28, 28)
    counters.load((0, 0), (0, order._ptr, data._ptr))
    needed = 2 * batch.nbytes
    yield Row("gather a batch", "read and write the rows", needed, lambda: counters.gather([batch]))

    def dropout() -> Any:
        with mock.patch.object(capturing, "counters", counters):  # as in a captured step
            return rm.dropout(x)

    yield from both_ways(
        "dropout",
        dropout,
        ("write and read a byte for each, read x, write y", 2 * (x.nbytes + x.size)),
        ("read dy and the bytes, write dx", 2 * x.nbytes + x.size),
    )


def updates() -> Iterator[Row]:
    for optimizer, slots in [(rm.Sgd(momentum=0.9), 1), (rm.Adam(), 2)]:
        w = variable(1024, 1024, dtype=np.float32)
        update = functools.partial((w * w).grad(1).update, optimizer)
        update()
        passes = f"read the gradient; read and write w and {slots} of state"
        yield Row(f"{type(optimizer).__name__} update", passes, (3 + 2 * slots) * w.nbytes, update)


FAMILIES = [
    *(formulas, normalizations, losses, poolings, embeddings),
    *(gradients_of_biases, batches, updates),
]


def measured(row: Row) -> tuple[int, float, float]:
    """The launches, the bytes over those needed, and the share of them in 16-byte accesses."""
    with control.counting_kernels() as counts:
        row.run()
    launches, read, written, wide = map(sum, zip(*counts.values(), strict=True))
    return launches, (read + written) / row.needed, wide / (read + written)


def main(words: list[str]) -> int:
    print("| Work | Passes that it needs | Launches | Bytes over those | In 16-byte accesses |")
    print("|---|---|---|---|---|")
    worst = 0.0
    for family in FAMILIES:
        for row in family():
            if not words or any(word in row.name for word in words):
                launches, ratio, wide = measured(row)
                worst = max(worst, ratio)
                print(
                    f"| {row.name} | {row.passes} | {launches} | {ratio:.2f} | {wide:.0%} |",
                    flush=True,
                )
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

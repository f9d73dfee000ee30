"""The launches of update.cu, each of which takes as many Variables as its parameters can hold."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from renom_like import _dtypes, _layout
from renom_like.cuda import _driver, _nvrtc
from renom_like.cuda._device import Device
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import BLOCK, Kernel, shipped_source
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.optimizer import _limits

# The elements that one block takes.
TILE = 2048
# A kernel's parameters hold 4,096 bytes, or 32,764 from CUDA 12.1 and Volta on, as NVIDIA's
# announcement of that release says. These many words leave room for those beside the table.
FEW_WORDS, MANY_WORDS = 496, 4080
# As in update.cu.
_HEAD, _GEOMETRY = 2, 5
_IS_NARROW, _IS_TOTAL, _IS_ALIGNED = 1, 2, 4


class Tensor(NamedTuple):
    """One Variable's arrays. All but the gradient are dense, and lie as `w` does."""

    w: GPUValue
    gradient: GPUValue
    slots: Sequence[GPUValue]
    # The count of its steps, if the rule has one.
    steps: GPUValue | None = None
    # The weight in 16 bits, to be written with it.
    copy: GPUValue | None = None
    decay: float = 0.0
    # Whether the gradient is a total of several batches, which the update clears.
    is_total: bool = False


class Recipe(NamedTuple):
    """A rule as the kernels need it: see `Rule`."""

    formula: Formula
    slots: int
    corrections: Formula | None


class _Table(NamedTuple):
    words: list[int]
    blocks: int
    w: np.dtype
    narrow: np.dtype


def accumulate(tensors: Sequence[Tensor], scale: GPUValue | None) -> None:
    """Add each gradient, less the loss scale and plus the decay, to the Tensor's one slot."""
    for table in _tables(tensors):
        given = _or_null(scale, tensors[0].w, _dtypes.FLOAT32)
        _kernel("accumulate_gradients", table)(table.blocks, given, table.words)


def update(
    recipe: Recipe,
    tensors: Sequence[Tensor],
    numbers: GPUValue,
    clipping: _limits.Clipping,
    batches: int,
    scale: GPUValue | None,
) -> None:
    """Apply the rule. If there are `batches`, gradients are their totals, which have no scale.

    It is one launch; one more before it for counts, norms or a loss scale; and for the last two,
    another before that.
    """
    tables, share = list(_tables(tensors)), 1 / max(batches, 1)
    state, null = _or_null(scale, numbers, _dtypes.FLOAT32), numbers._empty((0,))
    is_scaled = scale is not None and not batches
    needs_norms = bool(scale is not None or clipping.norm or clipping.joint_norm)
    squares = numbers._empty((sum(table.blocks for table in tables),)) if needs_norms else null
    starts = np.cumsum([0, *(table.blocks for table in tables)]).tolist()
    for table, start in zip(tables, starts, strict=False) if needs_norms else ():
        own, given = squares._part(0, start, table.blocks), state if is_scaled else None
        given = _or_null(given, numbers, _dtypes.FLOAT32)
        _kernel("square_gradients", table)(table.blocks, own, given, share, table.words)
    for table, start in zip(tables, starts, strict=False):
        verdict = null
        if needs_norms or recipe.corrections:
            verdict = numbers._empty((2 + table.words[0] * (1 + _corrected(recipe)),))
            scaling = state, is_scaled, table is tables[-1], share
            _kernel("prepare_update", table, recipe)(
                1, verdict, numbers, squares, squares.size, start, *scaling, *clipping[:2],
                table.words,
            )  # fmt: skip
        most = clipping.value or math.inf
        _kernel("update", table, recipe)(table.blocks, numbers, verdict, share, most, table.words)


def _or_null(array: GPUValue | None, beside: GPUValue, dtype: np.dtype) -> GPUValue:
    return beside._empty((0,), dtype) if array is None else array


def _tables(tensors: Sequence[Tensor]) -> Iterator[_Table]:
    """One for each pair of types, and more where the parameters are too small."""
    groups: dict[tuple[np.dtype, np.dtype], list[Tensor]] = {}
    for tensor in tensors:
        other = tensor.gradient if tensor.copy is None else tensor.copy
        narrow = other.dtype if other.itemsize < tensor.w.itemsize else tensor.w.dtype
        groups.setdefault((tensor.w.dtype, narrow), []).append(tensor)
    for w, narrow in list(groups):  # those with nothing in 16 bits can go with any others
        if w != narrow and (w, w) in groups:
            groups[w, narrow] += groups.pop((w, w))
    for types, group in groups.items():
        room = _most_words(group[0].w._device) - _HEAD
        rows: list[tuple[list[int], list[int]]] = []
        used = 0
        for row in (_row(tensor, types[1]) for tensor in group):
            length = len(row[0]) + len(row[1])
            if used + length > room:
                yield _Table(*_joined(rows), *types)
                rows, used = [], 0
            rows.append(row)
            used += length
        yield _Table(*_joined(rows), *types)


def _row(tensor: Tensor, narrow: np.dtype) -> tuple[list[int], list[int]]:
    """A Variable's fields, with its own number of blocks first, and its gradient's geometry."""
    w, gradient, slots, steps, copy, decay, is_total = tensor
    geometry = [] if gradient._strides == w._strides else _geometry(gradient, w._order)
    if gradient._ptr % 16 and not geometry:  # it alone is read element by element
        geometry = [1, w.size, 1]
    written = [w, *slots, *([] if copy is None else [copy]), *([gradient] if is_total else [])]
    is_aligned = not any(each._ptr % 16 for each in written)
    fields = [
        -(-w.size // TILE),
        w.size,
        w._ptr,
        gradient._ptr,
        _IS_NARROW * (gradient.dtype == narrow) + _IS_TOTAL * is_total + _IS_ALIGNED * is_aligned,
        0,
        struct.unpack("q", struct.pack("d", decay))[0] if decay else 0,
        0 if copy is None else copy._ptr,
        0 if steps is None else steps._ptr,
        *(slot._ptr for slot in slots),
    ]
    return fields, geometry


def _geometry(gradient: GPUValue, order: _layout.Shape) -> list[int]:
    if gradient._is_dense(order):
        return []
    sizes, (strides,) = _layout.merge_axes(
        tuple(gradient.shape[axis] for axis in order),
        [tuple(gradient._strides[axis] for axis in order)],
    )
    return [len(sizes), *(n for pair in zip(sizes[::-1], strides[::-1], strict=True) for n in pair)]


def _joined(rows: list[tuple[list[int], list[int]]]) -> tuple[list[int], int]:
    """The words of a table, and the number of its blocks."""
    words, geometries, blocks = [len(rows), len(rows[0][0])], list[int](), 0
    end = _HEAD + words[0] * words[1]
    for fields, geometry in rows:
        fields[0] = blocks = blocks + fields[0]
        fields[_GEOMETRY] = end + len(geometries) if geometry else 0
        words += fields
        geometries += geometry
    words += geometries
    length = FEW_WORDS if len(words) <= FEW_WORDS else MANY_WORDS
    return words + [0] * (length - len(words)), blocks


@functools.cache
def _most_words(device: Device) -> int:
    oldest = min(tuple(_driver.version()[:2]), tuple(_nvrtc.version()[:2]))
    return MANY_WORDS if oldest >= (12, 1) and device.capability >= 70 else FEW_WORDS


def _corrected(recipe: Recipe) -> int:
    """How many of the formula's numbers come from the corrections."""
    return len(recipe.corrections.kernel.outputs) - 1 if recipe.corrections else 0


def _kernel(name: str, table: _Table, recipe: Recipe | None = None) -> Kernel:
    return _specialised(name, len(table.words), table.w, table.narrow, recipe)


@functools.cache
def _specialised(
    name: str, words: int, w: np.dtype, narrow: np.dtype, recipe: Recipe | None
) -> Kernel:
    sizes, functions = {"CORRECTED": 0}, []
    if recipe is not None:
        formula, slots, corrections = recipe
        sizes = {
            "SLOTS": slots,
            "SETTINGS": len(formula.parameters) - 2 - slots - _corrected(recipe),
            "TO_CORRECT": len(corrections.parameters) - 1 if corrections else 0,
            "CORRECTED": _corrected(recipe),
        }
        functions = [
            _function("rule", formula, _dtypes.computed_in(w)),
            _function("corrections", corrections, _dtypes.FLOAT64),
            _function("clipping", _limits.clipping, _dtypes.FLOAT64),
            _function("rescaling", _limits.rescaling, _dtypes.FLOAT64),
        ]
    text = shipped_source(__package__, "update.cu")
    source = "\n".join([f"#define KERNEL_{name}", *functions, text])
    types = {"W": w, "Narrow": narrow, "Real": _dtypes.computed_in(w)}
    return Kernel(name, source, BLOCK=BLOCK, TILE=TILE, WORDS=words, **types, **sizes)


def _function(name: str, formula: Formula | None, real: np.dtype) -> str:
    """The formula as `name::apply(arguments, results)`."""
    lines = []
    if formula is not None:
        spelled = formula.kernel
        lines = [f"const Real {each} = given_[{at}];" for at, each in enumerate(spelled.inputs)]
        lines += [f"Real& {each} = results_[{at}];" for at, each in enumerate(spelled.outputs)]
        lines.append(spelled.body)
    return "\n".join(
        [
            f"namespace {name} {{\ntypedef {real.name} Real;",
            "__device__ __forceinline__ void apply(const Real* given_, Real* results_) {",
            *lines,
            "}\n}",
        ]
    )

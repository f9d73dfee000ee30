"""Frees the batch axis, from graphs of one model that were made at several batch sizes.

They must have the same operations. A constant that differs between them, such as the shape of a
reshape, is computed from the input's length by a law that holds in all of them. So a size is never
taken for the batch's because the two happen to be equal.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from renom_like._dtypes import FLOAT64, INT64
from renom_like.errors import ExportError
from renom_like.utility._onnx._graph import Graph, Operation, Value

# Three sizes fix a law and two check it. Odd and even, small and large ones are among them.
_SIZES = (3, 14, 27, 64, 515)
# Those that a model is likeliest to treat apart.
USUAL_SIZES = (1, 2, 4, 8, 10, 16, 32, 100, 128, 256, 1025)
_POWERS = (1, -1, 2, -2, 0.5, -0.5)


def sizes_unlike(others: Collection[int]) -> list[int]:
    """Batch sizes that no other axis has, since some ops take a short cut where shapes agree."""
    sizes: list[int] = []
    for size in _SIZES:
        free = (n for n in itertools.count(size, 2) if n not in others and n not in sizes)
        sizes.append(next(free))
    return sizes


def require_alike(first: Graph, other: Graph, size: int) -> None:
    """They may differ in their constants alone."""
    for a, b in itertools.zip_longest(first.operations, other.operations):
        if a is None or b is None or _wiring(a) != _wiring(b):
            raise ExportError(
                f"Cannot export {(b or a).place} with a free batch axis. The model runs other ops "
                f"at other batch sizes, such as {size}, as a Python loop over the samples or an "
                "`if` on len(x) does."
            )


def _wiring(operation: Operation) -> Any:
    inputs = [None if each is None else (each.number, each.dtype) for each in operation.inputs]
    return operation.kind, inputs, operation.attributes


def freed(graphs: Sequence[Graph], sizes: Sequence[int]) -> Graph:
    """One graph for any batch size, from graphs that are alike."""
    laws, first = _Laws(sizes), graphs[0]
    graph = laws.graph
    values = {each.number: graph.fresh(each.dtype) for each in first.inputs}
    graph.inputs = list(values.values())
    for operations in zip(*(each.operations for each in graphs), strict=True):
        kind, _, outputs, attributes, graph.place = operations[0]
        inputs = []
        for given in zip(*(each.inputs for each in operations), strict=True):
            is_constant = given[0] is not None and given[0].array is not None
            known = None if given[0] is None else values.get(given[0].number)
            inputs.append(laws.constant(given, kind) if is_constant else known)
        made = graph.add_several(kind, inputs, [each.dtype for each in outputs], **attributes)
        values.update(zip((each.number for each in outputs), made, strict=True))
    graph.outputs = [values[each.number] for each in first.outputs]
    return graph


def _are_equal(arrays: Sequence[np.ndarray]) -> bool:
    first, has_nan = arrays[0], arrays[0].dtype.kind == "f"
    return all(
        each is first or np.array_equal(each, first) or np.array_equal(each, first, has_nan)
        for each in arrays[1:]
    )


class _Laws:
    """Finds how an array follows the batch size, and adds the operations that compute it."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.graph = Graph()
        self._sizes = sizes

    @functools.cached_property
    def _batch(self) -> Value:
        shape = self.graph.add("Shape", self.graph.inputs[0], dtype=INT64)
        return self.graph.take(shape, 0, 0)

    def constant(self, given: Sequence[Value], kind: str) -> Value:
        arrays = [each.array for each in given]
        if kind == "Reshape" and min(each.min(initial=1) for each in arrays) > 0:
            varies = (np.array(arrays) != arrays[0]).any(axis=0)
            if varies.sum() == 1:  # a constant shape is what runtimes optimise best
                return self.graph.constant(np.where(varies, -1, arrays[0]))
        return self._following(arrays, given[0].label)

    def _following(self, arrays: Sequence[np.ndarray], label: str = "") -> Value:
        if _are_equal(arrays):
            return self.graph.constant(arrays[0], label=label)
        laws: list[Any] = []
        if len({each.shape for each in arrays}) == 1:
            laws = [self._polynomial, self._power]
        elif len({each.ndim for each in arrays}) == 1:
            laws = [self._counted, functools.partial(self._repeated, label=label)]
        for law in laws:
            if (found := law(arrays)) is not None:
                return self.graph.cast(found, arrays[0].dtype)
        raise ExportError(
            f"Cannot export {self.graph.place} with a free batch axis. It uses a size or a "
            "constant that changes with the batch size, or from call to call, and is no simple "
            "function of len(x)."
        )

    def _polynomial(self, arrays: Sequence[np.ndarray]) -> Value | None:
        """Whole numbers a + b n + c n ** 2, with whole a, b and c."""
        with np.errstate(invalid="ignore"):
            y0, y1, y2 = (each.astype(np.int64) for each in arrays[:3])
        n0, n1, n2 = self._sizes[:3]
        slope = (y1 - y0) // (n1 - n0)
        c = ((y2 - y1) // (n2 - n1) - slope) // (n2 - n0)
        b = slope - c * (n0 + n1)
        a = y0 - (b + c * n0) * n0
        laws = (a + (b + c * n) * n for n in self._sizes)
        if not all(map(np.array_equal, laws, arrays)):
            return None
        add, batch = self.graph.add, self._batch
        factor = add("Add", add("Mul", batch, c), b) if c.any() else b
        return add("Add", add("Mul", batch, factor), a)

    def _power(self, arrays: Sequence[np.ndarray]) -> Any:
        """Floats such as 1 / n."""
        for power in _POWERS if arrays[0].dtype.kind == "f" else ():
            pairs = zip(arrays, self._sizes, strict=True)
            first, *others = (array.astype(FLOAT64) / n**power for array, n in pairs)
            if all(np.allclose(each, first, rtol=1e-6, atol=0) for each in others):
                self.graph.real = FLOAT64
                return self._batch**power * first
        return None

    def _shape(self, arrays: Sequence[np.ndarray]) -> Value:
        return self._following([np.array(each.shape, np.int64) for each in arrays])

    def _counted(self, arrays: Sequence[np.ndarray]) -> Value | None:
        """What np.arange(len(x)) gives."""
        if not all(np.array_equal(each.ravel(), np.arange(each.size)) for each in arrays):
            return None
        count = self._following([np.array(each.size, np.int64) for each in arrays])
        positions = self.graph.add("Range", 0, count, 1, dtype=INT64)
        return self.graph.add("Reshape", positions, self._shape(arrays))

    def _repeated(self, arrays: Sequence[np.ndarray], label: str) -> Value | None:
        """What np.zeros((len(x), 3)) gives."""
        along = zip(*(each.shape for each in arrays), strict=True)
        index = tuple(slice(None if len(set(sizes)) == 1 else 1) for sizes in along)
        if not all(each.size and (each == each[index]).all() for each in arrays):
            return None
        core = self._following([each[index] for each in arrays], label)
        return self.graph.add("Expand", core, self._shape(arrays))

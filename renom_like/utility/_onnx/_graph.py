"""An ONNX graph as plain objects, and NumPy formulas spelled out as its nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like._dtypes import BOOL, FLOAT32, INT64
from renom_like._layout import Shape

# Where a slice ends that has no stop, forwards and backwards.
_ENDS = np.iinfo(np.int64).max, np.iinfo(np.int64).min


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """A constant `array`, or else the graph's value of that `number`.

    NumPy's functions of it add nodes to its graph. `label` is the name of a weight.
    """

    def __init__(
        self, graph: Graph, dtype: np.dtype, number: int = -1, array: Any = None, label: str = ""
    ) -> None:
        self.graph, self.dtype, self.number = graph, dtype, number
        self.array, self.label = array, label

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a value. Use np.where.")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Value:
        return self.__array_function__(ufunc, (), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        graph = self.graph
        if function in _COMPOSED:
            return _COMPOSED[function](graph, *args)
        if function not in _OPERATORS:
            raise NotImplementedError(f"its formula uses {function.__name__}")
        kind, result = _OPERATORS[function], BOOL if function in _COMPARISONS else None
        dtype = BOOL if kind in ("And", "Or") else graph.real
        return graph.add(kind, *(graph.cast(each, dtype) for each in args), dtype=result)


def _near_zero(x: Value, divisors: Sequence[int], elsewhere: Any) -> Any:
    """The first terms of a power series, where the plain formula would lose most digits."""
    series: Any = 1 / divisors[-1]
    for divisor in divisors[-2::-1]:
        series = series * x + 1 / divisor
    return np.where(abs(x) < 0.05, series * x, elsewhere)


def _divided(graph: Graph, a: Value, b: Value) -> tuple[Any, Any]:
    """NumPy's quotient and remainder. ONNX's go towards 0, and integers fail on a divisor of 0."""
    a, b = graph.cast(a, graph.real), graph.cast(b, graph.real)
    if graph.real.kind == "f":
        rest = graph.add("Mod", a, b, fmod=1)
        is_over = np.sign(rest) * np.sign(b) < 0
        quotient = np.where(b == 0, a / b, np.rint((a - rest) / b) - is_over)
        return quotient, np.where(is_over, rest + b, rest)
    divisor = b + (b == 0)
    rest = graph.add("Mod", a, divisor)
    return (a - rest) / divisor * (b != 0), rest


_COMPARISONS = {
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
}
_OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.negative: "Neg",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.maximum: "Max",
    np.minimum: "Min",
    np.power: "Pow",
    np.absolute: "Abs",
    np.sign: "Sign",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.tanh: "Tanh",
    np.sin: "Sin",
    np.cos: "Cos",
    np.floor: "Floor",
    np.rint: "Round",
    **_COMPARISONS,
}
_COMPOSED: dict[Any, Callable[..., Value]] = {
    np.not_equal: lambda graph, a, b: graph.add("Not", np.equal(a, b)),
    np.floor_divide: lambda graph, a, b: _divided(graph, a, b)[0],
    np.remainder: lambda graph, a, b: _divided(graph, a, b)[1],
    np.expm1: lambda graph, x: _near_zero(x, (1, 2, 6, 24, 120), np.exp(x) - 1),
    np.log1p: lambda graph, x: _near_zero(x, (1, -2, 3, -4, 5), np.log(1 + x)),
    np.where: lambda graph, condition, a, b: graph.add(
        "Where",
        graph.cast(condition, BOOL),
        graph.cast(a, graph.real),
        graph.cast(b, graph.real),
        dtype=graph.real,
    ),
}


class Operation(NamedTuple):
    """An ONNX node. `place` says which op of which layer it is for."""

    kind: str
    inputs: tuple[Value | None, ...]
    outputs: tuple[Value, ...]
    attributes: dict[str, Any]
    place: str


class Graph:
    """Sizes and numbers go in as constant inputs, never as attributes, so that they can be freed.

    Rearranging a constant gives a constant, so weights reach the file in ONNX's own layouts.
    """

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        # What formulas compute in, and where the next operations belong.
        self.real: np.dtype = FLOAT32
        self.place = ""
        self._count = 0

    def fresh(self, dtype: np.dtype) -> Value:
        self._count += 1
        return Value(self, dtype, self._count)

    def constant(self, array: Any, dtype: np.dtype | None = None, label: str = "") -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(array, dtype)
        return Value(self, array.dtype, array=array, label=label)

    def add(self, kind: str, *inputs: Any, dtype: np.dtype | None = None, **attributes: Any) -> Any:
        """The result of an operator, by default of its first input's type."""
        dtypes = [inputs[0].dtype if dtype is None else dtype]
        return self.add_several(kind, inputs, dtypes, **attributes)[0]

    def add_several(
        self, kind: str, inputs: Sequence[Any], dtypes: Sequence[np.dtype], **attributes: Any
    ) -> tuple[Value, ...]:
        """An input is a Value, None if it is left out, or whole numbers."""
        given = (
            each if each is None or isinstance(each, Value) else self.constant(each, INT64)
            for each in inputs
        )
        outputs = tuple(map(self.fresh, dtypes))
        self.operations.append(Operation(kind, tuple(given), outputs, attributes, self.place))
        return outputs

    def cast(self, x: Any, dtype: np.dtype) -> Value:
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        if x.array is not None:
            return self.constant(x.array, dtype, x.label)
        return self.add("Cast", x, dtype=dtype, to=dtype)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.array is not None:
            return self.constant(x.array.reshape(shape), label=x.label)
        return self.add("Reshape", x, shape, allowzero=int(0 in shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if x.array is not None:
            return self.constant(x.array.transpose(order), label=x.label)
        return x if list(order) == sorted(order) else self.add("Transpose", x, perm=list(order))

    def take(self, x: Value, positions: Any, axis: int) -> Value:
        if x.array is not None:
            return self.constant(x.array.take(positions, axis), label=x.label)
        return self.add("Gather", x, positions, axis=axis)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if all(each.array is not None for each in values):
            joined = np.concatenate([each.array for each in values], axis)
            return self.constant(joined, label=values[0].label)
        return self.add("Concat", *values, axis=axis)

    def sliced(self, x: Value, slices: dict[int, slice]) -> Value:
        """x with a slice for each of some axes."""
        rows = []
        for axis, each in slices.items():
            backwards = (each.step or 1) < 0
            start = -backwards if each.start is None else each.start
            stop = _ENDS[backwards] if each.stop is None else each.stop
            rows.append((start, stop, axis, each.step or 1))
        return self.add("Slice", x, *zip(*rows, strict=True)) if rows else x

    def flipped(self, x: Value, axes: Sequence[int]) -> Value:
        if x.array is not None:
            return self.constant(np.flip(x.array, tuple(axes)), label=x.label)
        return self.sliced(x, dict.fromkeys(axes, slice(None, None, -1)))

    def filled(self, shape: Shape, value: float) -> Value:
        return self.add("Expand", self.constant(value, self.real), shape)

    def reduced(self, kind: str, x: Value, axes: Shape, keepdims: bool) -> Value:
        return self.add(kind, x, axes, keepdims=int(keepdims)) if axes else x

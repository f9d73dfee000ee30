"""Elementwise mathematics that is written once, in NumPy, and runs on both devices.

For the GPU the function is called once with symbols that spell out CUDA C, which gives one fused
kernel. The translation is the table below: add a row when a formula needs another function. The
CPU runs it as a program (`cpu/_programs.py`) where it can, and otherwise calls it with arrays.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes, cpu
from renom_like.cuda._arithmetic import FUNCTIONS
from renom_like.cuda._elementwise import (
    ElementwiseKernel,
    Launch,
    described,
    empty_result,
    launches,
    remembered,
)
from renom_like.cuda.gpuvalue import GPUValue

_ARRAYS = np.ndarray, GPUValue
_SPELLINGS: dict[Any, str] = {
    np.add: "({0} + {1})",
    np.subtract: "({0} - {1})",
    np.multiply: "({0} * {1})",
    np.divide: "({0} / {1})",
    np.floor_divide: "floor_divide_<Real>({0}, {1})",
    np.remainder: "remainder_<Real>({0}, {1})",
    np.negative: "(-{0})",
    np.less: "({0} < {1})",
    np.less_equal: "({0} <= {1})",
    np.greater: "({0} > {1})",
    np.greater_equal: "({0} >= {1})",
    np.equal: "({0} == {1})",
    np.not_equal: "({0} != {1})",
    np.bitwise_and: "({0} && {1})",
    np.bitwise_or: "({0} || {1})",
    np.maximum: "(beats<Real>({1}, {0}) ? {1} : {0})",
    np.minimum: "(beats<Real>(-{1}, -{0}) ? {1} : {0})",
    np.power: "pow({0}, {1})",
    np.absolute: "fabs({0})",
    np.sign: "({0} > 0 ? Real(1) : {0} < 0 ? Real(-1) : {0})",
    np.sqrt: "sqrt({0})",
    np.exp: "exp({0})",
    np.log: "log({0})",
    np.expm1: "expm1({0})",
    np.log1p: "log1p({0})",
    np.tanh: "tanh({0})",
    np.sin: "sin({0})",
    np.cos: "cos({0})",
    np.floor: "floor({0})",
    np.rint: "rint({0})",
    np.where: "({0} ? {1} : {2})",
}
_INTEGER_SPELLINGS = _SPELLINGS | {
    np.minimum: "({1} < {0} ? {1} : {0})",
    np.power: "integer_power_<Real>({0}, {1})",
    np.absolute: "({0} < Real(0) ? Real(-{0}) : {0})",
}


class _Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, code: str, spellings: dict[Any, str]) -> None:
        self.code, self.spellings = code, spellings

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> _Symbol:
        return self.__array_function__(ufunc, (), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> _Symbol:
        if function not in self.spellings or kwargs:
            raise NotImplementedError(f"A formula cannot use {function.__name__} on the GPU.")
        return _Symbol(self.spellings[function].format(*map(_spelled, args)), self.spellings)

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on a value. Use np.where.")


def _spelled(value: Any) -> str:
    if isinstance(value, _Symbol):
        return value.code
    if not math.isfinite(value):
        raise NotImplementedError(f"A formula cannot hold the constant {value}. Pass it in.")
    return f"Real({float(value)!r})"


class Formula:
    """A function of arrays that broadcast and of numbers, which returns one array or a tuple."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        self.name = name
        self.parameters = tuple(inspect.signature(function).parameters)

    @functools.cached_property
    def kernel(self) -> ElementwiseKernel:
        """The function as CUDA C."""
        return self._kernel(_SPELLINGS)

    @functools.cached_property
    def _integer_kernel(self) -> ElementwiseKernel:
        return self._kernel(_INTEGER_SPELLINGS)

    def _kernel(self, spellings: dict[Any, str]) -> ElementwiseKernel:
        results = self.function(*(_Symbol(name, spellings) for name in self.parameters))
        results = results if isinstance(results, tuple) else (results,)
        outputs = [f"result{position}" for position in range(len(results))]
        lines = (f"{name} = {_spelled(each)};" for name, each in zip(outputs, results, strict=True))
        body = "\n".join(lines)
        preamble = FUNCTIONS if "_<Real>" in body else ""
        # The suffix keeps the kernel's name apart from those of CUDA's functions.
        name = f"{self.name}_formula"
        return ElementwiseKernel(name, self.parameters, outputs, body, preamble=preamble)

    @functools.cached_property
    def program(self) -> Any:
        """The function as one pass on the CPU, or None."""
        return cpu.compiled(self.function, len(self.parameters))

    def __call__(
        self, *arguments: Any, dtype: np.dtype | None = None, out: Sequence[Any] = ()
    ) -> Any:
        """The one result as a new array of `dtype`, or else all the results stored in `out`.

        It computes in the common float type of the arrays, and in float32 at least.
        """
        if self.program and (result := self.program(arguments, dtype, out)) is not None:
            return result
        for first in arguments:
            if isinstance(first, _ARRAYS):
                break
        if isinstance(first, np.ndarray):
            return self._on_host(arguments, first.dtype, dtype, out)
        if out:
            self.kernel(arguments, out, _types(arguments, dtype)[0])
            return out[0]
        key, values = described(arguments, self, dtype)
        launch = launches.get(key) or remembered(launches, key, self.launch(arguments, dtype))
        return launch.result_of(arguments, values)

    @np.errstate(all="ignore")
    def of_integers(self, arguments: Sequence[Any], real: np.dtype, dtype: np.dtype) -> Any:
        """The one result as `dtype`, computed in the integer or bool type `real`."""
        if any(isinstance(each, GPUValue) for each in arguments):
            result = empty_result(arguments, dtype)
            self._integer_kernel(arguments, (result,), real)
            return result
        return np.asarray(self.function(*(np.asarray(each, real) for each in arguments)), dtype)

    def launch(self, arguments: Sequence[Any], dtype: np.dtype | None = None) -> Launch:
        """What gives the one result on a GPU, for arguments like these."""
        real, dtype = _types(arguments, dtype)
        return Launch(self.kernel, (*arguments, empty_result(arguments, dtype)), real)

    # Infinities and NaNs come without warnings, as they do on the GPU.
    @np.errstate(all="ignore")
    def _on_host(
        self, arguments: Sequence[Any], real: np.dtype, dtype: np.dtype | None, out: Sequence[Any]
    ) -> Any:
        is_plain = real is _dtypes.FLOAT32 or real is _dtypes.FLOAT64
        operands = []
        for each in arguments:
            if type(each) is np.ndarray:
                is_plain = is_plain and each.dtype is real
            elif type(each) is float and is_plain:
                each = real.type(each)
            elif isinstance(each, np.ndarray):
                is_plain = False
            operands.append(each)
        if not is_plain:
            real, dtype = _types(arguments, dtype)
            operands = [_converted(each, real) for each in arguments]
        results = self.function(*operands)
        if not out:
            return np.asarray(results, real if dtype is None else dtype)
        results = results if isinstance(results, tuple) else (results,)
        for target, result in zip(out, results, strict=True):
            target[...] = result
        return out[0]


def _types(arguments: Sequence[Any], dtype: np.dtype | None) -> tuple[np.dtype, np.dtype]:
    """The type to compute in, and the result's."""
    fallback = dtype if dtype is not None and dtype in _dtypes.FLOATS else _dtypes.FLOAT64
    dtypes = (each.dtype for each in arguments if isinstance(each, _ARRAYS))
    common = _dtypes.common_float(dtypes, fallback)
    return _dtypes.computed_in(common), common if dtype is None else dtype


def _converted(value: Any, real: np.dtype) -> Any:
    if isinstance(value, np.ndarray):
        return value.astype(real, copy=False)
    return real.type(value) if type(value) is float else value

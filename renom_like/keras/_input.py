"""Where a functional model starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from renom_like import _dtypes, config
from renom_like._settings import whole_number
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.core._operators import truncated
from renom_like.errors import ShapeError
from renom_like.keras._checks import refuse
from renom_like.keras._layer import Layer
from renom_like.keras._symbolic import KerasTensor, SymbolicCall, mask_of
from renom_like.layers._masked_steps import as_mask
from renom_like.operation._numeric import cast


class InputLayer(Layer):
    """The layer whose `output` is an `Input`."""

    # Whether an `Embedding` reads it. Integers then stay integers, whatever its `dtype` is.
    _holds_indices = False

    def __init__(
        self,
        shape: Any = None,
        batch_size: int | None = None,
        dtype: Any = None,
        sparse: Any = None,
        ragged: Any = None,
        batch_shape: Any = None,
        input_tensor: Any = None,
        optional: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        shape = kwargs.pop("input_shape", shape)
        refuse("Input", sparse=sparse, ragged=ragged, tensor=input_tensor, optional=optional)
        super().__init__(name=name, **kwargs)
        if (shape is None) == (batch_shape is None) or (shape is None and batch_size is not None):
            raise ValueError("Input takes shape, with or without batch_size, or else batch_shape.")
        given = shape if batch_shape is None else batch_shape
        if not isinstance(given, list | tuple):
            raise TypeError(f"A shape is a tuple, such as (8,), not {given!r}.")
        sizes = (batch_size, *shape) if batch_shape is None else batch_shape
        self.batch_shape = tuple(n if n is None else whole_number("A size", n, 0) for n in sizes)
        self._dtype = _dtypes.supported(dtype or config.precision).name
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {"batch_shape": self.batch_shape, "dtype": self.dtype, "name": self.name}

    @property
    def dtype(self) -> str:
        return str(self._dtype)

    def _first_call(self) -> SymbolicCall:
        if not self._calls:
            self._connect((), {}, KerasTensor(self.batch_shape, self.dtype, self.name))
        return self._calls[0]

    def call(self, inputs: Any) -> Node:
        """The data, checked. As in Keras, a last axis of 1 is added or dropped to fit."""
        x, wanted = constant(inputs), self.batch_shape
        if x.ndim + 1 == len(wanted) and wanted[-1] == 1:
            x = x.reshape(*x.shape, 1)
        elif x.ndim - 1 == len(wanted) and x.shape[-1] == 1:
            x = x.reshape(x.shape[:-1])
        sizes = zip(wanted[1:], x.shape[1:], strict=False)
        if x.ndim != len(wanted) or any(size not in (None, found) for size, found in sizes):
            raise ShapeError(f"The input {self.name} must have shape {wanted}, not {x.shape}.")
        typed = self._typed(x)
        if typed is not x and mask_of(x) is not None:
            vars(typed)["_keras_mask"] = mask_of(x)
        return typed

    def exact(self, x: Any) -> Any:
        """Floats on the host as its integers, if float32 would round them before `call` casts."""
        wanted = _dtypes.named(self._dtype)
        is_cast = isinstance(x, np.ndarray) and x.dtype == np.float64 and wanted.kind in "iu"
        if is_cast and x.size and wanted.itemsize > 2 and 2**24 < max(x.max(), -x.min()) < np.inf:
            return truncated(x, wanted)
        return x

    def _typed(self, x: Node) -> Node:
        wanted, precision = _dtypes.named(self._dtype), np.dtype(config.precision)
        is_exact = _dtypes.is_exact(x.dtype)
        if wanted == _dtypes.BOOL:
            return as_mask(x)
        if not _dtypes.is_exact(wanted):
            stays = self._holds_indices if is_exact else wanted == precision
            return x if stays else cast(x, wanted)
        if wanted.itemsize <= 2:  # whole numbers as floats, so that `x - 128` does not wrap around
            return cast(x if is_exact else cast(x, wanted), precision)
        return x if is_exact and x.itemsize >= wanted.itemsize else cast(x, wanted)


def Input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: Any = None,
    sparse: Any = None,
    ragged: Any = None,
    batch_shape: Any = None,
    name: str | None = None,
    tensor: Any = None,
    optional: bool = False,
) -> KerasTensor:
    """A symbolic batch of samples of that `shape`, in which None stands for any size."""
    dtype = None if dtype is None else _dtypes.supported(dtype).name
    arguments = shape, batch_size, dtype, sparse, ragged, batch_shape, tensor, optional, name
    return InputLayer(*arguments).output

"""A Variable with the members that Keras's have."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from renom_like import _changes, _dtypes, _layout, config, core
from renom_like._initializers import is_blank
from renom_like._layout import Shape
from renom_like._settings import flag
from renom_like.core import _arrays
from renom_like.distributed._writes import AGGREGATIONS
from renom_like.errors import ShapeError
from renom_like.keras import _symbolic, initializers
from renom_like.keras._checks import one_of
from renom_like.keras._lookup import lacking, only_defaults
from renom_like.layers._freezing import freezing


@lacking("constraint overwrite_with_gradient synchronization")
class Variable(core.Variable):
    """A weight, from its values, or from an initialiser and a shape. It is a Node."""

    name = "variable"
    # How the values that replicas assign to it are combined.
    aggregation = "none"
    # Whether it was made with trainable=False, which puts it last in its layer's `weights`.
    _is_state = False
    # Whether it was made trainable after its layer was frozen, as to tune the biases alone.
    _is_thawed = False

    def __new__(
        cls,
        initializer: Any,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        name: str | None = None,
        *,
        autocast: bool = True,
        aggregation: str | None = "none",
        _order: Shape | None = None,
    ) -> Self:
        """`_order` has the axes from the slowest to the fastest in memory."""
        only_defaults("A weight", autocast=(autocast, True))
        dtype = _dtypes.supported(dtype or config.precision)
        if dtype not in _dtypes.FLOATS:
            raise NotImplementedError(f"A weight holds floats: dtype={dtype} is not supported.")
        if isinstance(initializer, str) or callable(initializer):
            values = _initial_values(initializer, shape, dtype, _order)
        else:
            values = np.array(
                _dtypes.as_numbers(core.to_value(initializer), "A Variable's value"), dtype
            )
        if shape is not None and values.shape != _layout.as_shape(shape):
            raise ShapeError(f"The initial values have shape {values.shape}, not {shape}.")
        self = cls._of(_arrays.dense(values, _order or tuple(range(values.ndim))))
        self._auto_update = flag("trainable", trainable)
        self.name, self._is_state = name or cls.name, not trainable
        self.aggregation = one_of(self, "aggregation", aggregation or "none", *AGGREGATIONS)
        return self

    @property
    def trainable(self) -> bool:
        return self._is_trained

    @trainable.setter
    def trainable(self, value: bool) -> None:
        trainable = flag("trainable", value)
        with freezing([self], trainable):
            self._auto_update = trainable
            self._is_thawed = trainable and not getattr(self._layer, "_trainable", True)

    @property
    def _is_trained(self) -> bool:
        layer = self._layer
        return self._auto_update and (layer is None or layer._trainable or self._is_thawed)

    def _follow_layer(self, trainable: bool) -> None:
        """As in Keras, assigning a layer's `trainable` overrides that of its weights."""
        self._is_thawed = False
        self._auto_update |= trainable and not self._is_state

    @property
    def regularizer(self) -> Any:
        return vars(self).get("regularizer")

    @regularizer.setter
    def regularizer(self, value: Any) -> None:
        vars(self)["regularizer"] = value
        _changes.note_edit(self)

    @property
    def path(self) -> str:
        """Its layer's name and its own."""
        return self.name if self._layer is None else f"{self._layer.name}/{self.name}"

    @property
    def value(self) -> core.Node:
        """Its values as they are now. A gradient of them reaches it."""
        return +self

    def assign(self, value: Any) -> Self:
        """Overwrite the values. A model that does so in `call` runs op by op."""
        if not _symbolic.is_inferring():
            self.copy_from(value)
        return self

    def assign_add(self, value: Any) -> Self:
        return self.assign(self + value)

    def assign_sub(self, value: Any) -> Self:
        return self.assign(self - value)

    def _flags(self) -> dict[str, Any]:
        own = {"name": self.name, "regularizer": self.regularizer, "_is_state": self._is_state}
        return super()._flags() | own | {"_is_thawed": self._is_thawed}


def _initial_values(initializer: Any, shape: Any, dtype: np.dtype, order: Shape | None) -> Any:
    if shape is None or (isinstance(shape, list | tuple) and None in shape):
        raise ValueError(f"A weight needs a shape with no None in it, not {shape}.")
    shape = _layout.as_shape(shape)
    if is_blank():
        order = order or tuple(range(len(shape)))
        return np.zeros([shape[axis] for axis in order], dtype).transpose(_layout.inverse(order))
    return np.array(initializers.get(initializer)(shape, dtype=dtype.name), dtype)

"""The part of Keras's Layer that makes and lists its weights, and collects its losses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from renom_like import _dtypes, core
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core._arrays import Placeholder
from renom_like.core._node import Node, to_value
from renom_like.core._op import constant
from renom_like.errors import ShapeError
from renom_like.keras import _ordering, _symbolic, _trees, initializers, regularizers
from renom_like.keras._calling import context
from renom_like.keras._checks import refuse_others
from renom_like.keras._symbolic import tensors_in
from renom_like.keras._variable import Variable
from renom_like.layers import _base
from renom_like.models._penalties import gathering
from renom_like.operation import sum as total


class _Weighty(_base.Layer):
    name: str
    built = False
    # In a class of the user's, the names of its weights and children as it got them, until built.
    _given: tuple[str, ...] = ()
    # For each role, such as "kernel", the names of the weights that its regulariser is for.
    _roles: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  (replaced, and never changed)

    def add_weight(
        self,
        *args: Any,
        shape: Any = None,
        initializer: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        regularizer: Any = None,
        name: str | None = None,
        aggregation: str = "none",
        _order: Shape | None = None,
        **kwargs: Any,
    ) -> Variable:
        """A new weight of this layer. By position: shape, initializer, dtype."""
        options: dict[str, Any] = {
            "aggregation": aggregation,
            "autocast": kwargs.pop("autocast", True),
        }
        refuse_others("add_weight", kwargs)
        if args and isinstance(args[0], str):
            raise TypeError(f"add_weight takes the shape first. Write name={args[0]!r}.")
        shape, initializer, dtype = *args, *(shape, initializer, dtype)[len(args) :]
        initializer = "glorot_uniform" if initializer is None else initializer
        key = name = name or "variable"
        while key in self.params:
            key = f"{name}_{len(self.params)}" if key == name else f"{key}_"
        shape = () if shape is None else shape
        with mode.set(recording=False):
            weight = Variable(initializer, shape, dtype, trainable, key, _order=_order, **options)
        weight.regularizer = regularizers.get(regularizer)
        self.params[key] = weight
        _ordering.note_members(self, by_age=True)
        return weight

    add_variable = add_weight

    def _declare(self, role: str, initializer: Any, regularizer: Any = None) -> None:
        """Set attributes such as `kernel_initializer`, from which `_weight` makes that weight."""
        setattr(self, f"{role}_initializer", initializers.get(initializer))
        setattr(self, f"{role}_regularizer", regularizers.get(regularizer))

    def _weight(self, role: str, shape: Shape, name: str = "", **options: Any) -> Variable:
        made = {each: getattr(self, f"{role}_{each}") for each in ("initializer", "regularizer")}
        weight = self.add_weight(shape, name=name or role, **made | options)
        self._roles = self._roles | {role: (*self._roles.get(role, ()), weight.name)}
        return weight

    def _layers_below(self) -> list[Any]:
        return [each for each in self.iter_models() if isinstance(each, _Weighty)]

    def _own_parameters(self) -> dict[str, Node]:
        """Each under its first name alone: a weight is usually an attribute too."""
        first: dict[int, tuple[str, Node]] = {}
        for name, node in super()._own_parameters().items():
            first.setdefault(id(node), (name, node))
        return dict(first.values())

    @property
    def weights(self) -> list[Any]:
        """Each layer's own, with those made with trainable=False last, and then its children's."""
        found: list[Node] = []
        for layer in _ordering.layers_of(self):
            own = _ordering.as_given(layer, layer._own_parameters().items())
            found += sorted(own, key=lambda each: getattr(each, "_is_state", False))
            found += layer._statistics()
        return _distinct(found)

    def _from_frozen_last(self, arrays: Sequence[Any]) -> list[Any]:
        """Reorders the weights of a version 1 backup, which go by attribute, frozen ones last."""
        stored: list[Node] = []
        for layer in self.iter_models():
            own = layer._own_parameters().values()
            stored += sorted(own, key=lambda each: not getattr(each, "_auto_update", False))
            stored += layer._statistics()
        by_id = dict(zip(map(id, _distinct(stored)), arrays, strict=True))
        return [by_id[id(each)] for each in self.weights]

    @property
    def trainable_weights(self) -> list[Any]:
        return [each for each in self.weights if _is_trained(each)]

    @property
    def non_trainable_weights(self) -> list[Any]:
        return [each for each in self.weights if not _is_trained(each)]

    variables = weights
    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the `weights`."""
        return [each.as_ndarray() for each in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Overwrite the `weights`. After an error none has changed."""
        own = self.weights
        arrays = [_dtypes.as_numbers(to_value(each), "A weight") for each in weights]
        if len(arrays) != len(own):
            raise ValueError(
                f"{self.name} has {len(own)} weights, but was given {len(arrays)}."
                + " It has not been built: call it once, or give it an Input." * (not self.built)
            )
        for position, (weight, array) in enumerate(zip(own, arrays, strict=True)):
            if weight.shape != array.shape:
                name = getattr(weight, "path", position)
                raise ShapeError(f"The weight {name} has shape {weight.shape}, not {array.shape}.")
        for weight, array in zip(own, arrays, strict=True):
            weight.copy_from(array)

    def _lacks_weights(self) -> bool:
        """Whether a call may yet make some."""
        return not self.built

    def count_params(self) -> int:
        """The number of values in all the `weights`."""
        if self._lacks_weights():
            raise ValueError(f"{self.name} has not been built. Call it once, or give it an Input.")
        return sum(each.size for each in self.weights)

    def add_loss(self, loss: Any) -> None:
        """In `call`: have `fit` add this value to the loss."""
        if tensors_in(loss) or not context.is_inside:
            raise ValueError("add_loss belongs in the `call` of a layer.")
        if not _symbolic.is_inferring():
            context.losses.setdefault(self, []).extend(map(constant, _trees.leaves(loss)))

    @property
    def losses(self) -> list[Node]:
        """What `add_loss` was given in the latest call, and the penalties of regularisers."""
        return self._added_losses() + [constant(w.regularizer(w)) for w in self._regularized()]

    def _added_losses(self) -> list[Node]:
        layers = self._layers_below() if context.losses else ()
        added = [each for layer in layers for each in context.losses.get(layer, ())]
        return [each for each in added if mode.trace or not isinstance(each._data, Placeholder)]

    def _forget_losses(self) -> None:
        for layer in self._layers_below() if context.losses else ():
            context.losses.pop(layer, None)

    def _hand_over_losses(self) -> None:
        """In a step of a model that is not Keras's, give that model the `losses`."""
        if gathering.into is not None and gathering.into[0] is not self:
            found = gathering.into[1]
            found |= {id(each): each for each in self._added_losses()}
            found |= {id(w): constant(w.regularizer(w)) for w in self._regularized()}

    def _regularized(self) -> list[Any]:
        weights = self._parameters()
        return [
            w for w in weights if getattr(w, "regularizer", None) is not None and _is_trained(w)
        ]

    def _penalties(self) -> list[Node]:
        return [total(each) if each.ndim else each for each in self.losses]


def _distinct(weights: list[Node]) -> list[Node]:
    return list({id(each): each for each in weights}.values())


def _is_trained(weight: Node) -> bool:
    return isinstance(weight, core.Variable) and weight._is_trained

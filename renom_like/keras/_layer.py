"""The base of Keras's layers: `build`, and `call` with `training` and masks."""

from __future__ import annotations

import collections
import re
import types
import warnings
from typing import Any, Self

import numpy as np

from renom_like import _dtypes, config
from renom_like._mode import mode
from renom_like._registry import is_ours
from renom_like._settings import flag
from renom_like.core import _mixed
from renom_like.core._node import Node
from renom_like.core._op import argument, constant
from renom_like.core._protocol import _users_stack_level
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.keras import _editing, _masks, _ordering, _symbolic, _trees, regularizers
from renom_like.keras._building import noting_shapes, on_request
from renom_like.keras._calling import context, following, signature_of
from renom_like.keras._checks import refuse_others
from renom_like.keras._lookup import lacking, only_defaults, refuse_hooks
from renom_like.keras._symbolic import (
    KerasTensor,
    SymbolicCall,
    is_shape,
    mask_of,
    shapes_in,
    tensors_for,
    tensors_in,
)
from renom_like.keras._weights import _Weighty
from renom_like.layers import _base
from renom_like.layers._holders import PLAIN
from renom_like.layers._inference import call_as_sample
from renom_like.metrics import Metric
from renom_like.operation._numeric import cast
from renom_like.saving import _cloning

ARRAYS = (Node, np.ndarray, GPUValue)
# How many layers have been given each automatic name.
name_counts: collections.Counter[str] = collections.Counter()


def automatic_name(kind: str) -> str:
    """Such as "conv2d", and then "conv2d_1"."""
    base = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind).lower()
    name_counts[base] += 1
    return base if name_counts[base] == 1 else f"{base}_{name_counts[base] - 1}"


def _as_node(value: Any) -> Any:
    """An array, or such a thing as a DataFrame, as a Node. Anything else stays as it is."""
    if isinstance(value, Node | np.generic) or value is None:
        return value
    if isinstance(value, GPUValue):
        return argument(value)
    return argument(np.asanyarray(value)) if hasattr(type(value), "__array__") else value


@lacking(
    "add_metric build_from_config compute_output_spec dtype_policy get_build_config input_dtype "
    "input_spec load_own_variables metrics_variables path quantize save_own_variables "
    "stateless_call symbolic_call"
)
class Layer(_Weighty):
    """A subclass defines `call`, and makes its weights with `add_weight`, usually in `build`."""

    _KEY_PREFIX = "keras.layers."
    _UNSAVED = (
        *_base.Layer._UNSAVED,
        *("built", "_built_with", "_calls", "_follows_switches", "_roles", "_given"),
    )
    # The constructor and `build` may choose others.
    _ALWAYS_SAVED: tuple[str, ...] = ("name", "_given")

    activity_regularizer: Any = None
    # The shapes that it was built with: `build`'s arguments and keywords.
    _built_with: tuple[Any, dict[str, Any]] | None = None
    _calls: tuple[SymbolicCall, ...] = ()
    # In a top-level model, whose `forward` passes no `training`, `fit`'s switches decide it.
    _follows_switches = True
    # The `input_shape` argument, which sizes a Sequential that starts with this layer.
    _first_shape: Any = None
    _supports_masking: bool | None = None
    # A setting that has been edited since it was built, and that its weights may no longer fit.
    _resized_by: str | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "forward" in vars(cls):
            raise TypeError(
                f"{cls.__name__} defines forward, which is what runs `call` here. Rename it."
            )
        if isinstance(method := vars(cls).get("inference"), types.FunctionType):
            # `fit` and `predict` set an attribute of that name, which `_is_inference` reads.
            cls.inference = property(method.__get__, lambda self, value: None)
        if "build" in vars(cls):
            cls.build = noting_shapes(vars(cls)["build"])  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        activity_regularizer: Any = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if "input_dim" in kwargs:
            kwargs["input_shape"] = (kwargs.pop("input_dim"),)
        if "input_shape" in kwargs:
            self._first_shape = tuple(kwargs.pop("input_shape"))
        refuse_others(self, kwargs)
        refuse_hooks(type(self), "call")
        only_defaults(self, autocast=(autocast, True))
        if name is not None and (not isinstance(name, str) or "/" in name):
            raise ValueError(f"A layer's name is a string with no '/', not {name!r}.")
        vars(self).setdefault("_given", ())
        self.name = name or automatic_name(type(self).__name__)
        self._trainable = flag("trainable", trainable)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self._dtype = None if dtype is None else self._checked_dtype(dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        """A built-in layer takes a new value of a setting as its constructor would."""
        if name in _editing.RESERVED:
            _editing.check_reserved(self, name, value)
        elif name in vars(self) and name in _editing.names_of(self):
            attributes = _editing.attributes_for(self, name, value)
            value = attributes.pop(name)
            vars(self).update(attributes)
        may_hold = not (self.built or type(value) in PLAIN)
        if may_hold:
            _ordering.note_members(self, by_age=True)
        super().__setattr__(name, value)
        if may_hold:
            _ordering.note_members(self, by_age=False)

    def _checked_dtype(self, dtype: Any) -> str:
        dtype = dtype["config"]["name"] if isinstance(dtype, dict) else dtype  # as Keras writes it
        name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
        if name != np.dtype(config.precision).name:
            raise NotImplementedError(
                f"{type(self).__name__} does not support dtype={name!r}. Choose the type for all "
                "layers, with keras.mixed_precision.set_global_policy or rm.config.precision."
            )
        return name

    # What a subclass defines

    @on_request
    def build(self, *args: Any, **kwargs: Any) -> None:
        """Make the weights. It is given the first call's shapes, with None for unknown sizes."""
        if type(self).build is Layer.build and not self.built:
            if any(each._lacks_weights() for each in self._layers_below() if each is not self):
                warnings.warn(
                    f"{type(self).__name__} defines no build, so the layers inside {self.name} "
                    "get their weights only at its first call. Define one that builds them.",
                    stacklevel=_users_stack_level(),
                )
            self._note_built(args, kwargs)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call(self, inputs).")

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """The mask of the output, given that of the first argument."""
        return previous_mask if self.supports_masking else None

    @property
    def supports_masking(self) -> bool:
        """Whether `compute_mask` is asked. Unless it is set, whether a subclass defines that."""
        return self._has_mask_rule() if self._supports_masking is None else self._supports_masking

    @supports_masking.setter
    def supports_masking(self, value: bool) -> None:
        self._supports_masking = value

    def _has_mask_rule(self) -> bool:
        return type(self).compute_mask is not Layer.compute_mask

    # Calling

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "name" not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__().")
        if tensors_in((args, kwargs)):
            return self._connect(args, kwargs, self._infer(args, kwargs))
        return super().__call__(*args, **kwargs)

    def _infer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The symbolic outputs of such a call, for which it is built."""
        if not self.built:
            _base.call_layer(self, self._build_for, args, kwargs)
        try:
            return _symbolic.infer(super().__call__, args, kwargs)
        except (ValueError, IndexError):
            # No size that stands in for an unknown one need suit a layer that states its shapes.
            first = signature_of(type(self).call).first(args, kwargs)
            is_open = any(None in each.shape[1:] for each in tensors_in(first))
            if not is_open or is_ours(type(self).compute_output_shape) or context.states_shapes:
                raise
        with context.having("states_shapes", True):
            return tensors_for(self.compute_output_shape(shapes_in(first)))

    def _connect(self, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        # A copy, since the caller may go on to change its lists.
        args, kwargs = _trees.mapped(lambda each: each, (args, kwargs))
        call = SymbolicCall(self, args, kwargs, output)
        # Only the first is asked for. A later one would keep its whole model's layers alive.
        self._calls = self._calls or (call,)
        return _trees.mapped(lambda each: each, output)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`call`, with all that Keras does around it."""
        signature = signature_of(type(self).call)
        if args and not context.is_inside:
            args = self._exact_inputs(args[0]), *args[1:]
        args, kwargs = _trees.mapped(_as_node, (args, kwargs))
        if not self.built or id(self) in _base._being_built:
            with _base.building(self):
                if not self.built:
                    self._build_for(args, kwargs)
        elif self._resized_by:
            _editing.check_weights(self)
        given = signature.by_name(args, kwargs)
        training = self._training(given.get("training"))
        if not context.is_inside:
            self._forget_losses()
            if training and not self.auto_update and mode.recording:
                with self._setting("auto_update", True):  # a recorded call moves moving statistics
                    return call_as_sample(self.forward, *args, **kwargs)
        first = signature.first(args, kwargs)
        masks = _masks.masks_of(first) if given.get("mask") is None else given["mask"]
        args, kwargs = self._in_its_type(signature.supplied(args, kwargs, training, masks))
        with context.entered(training):
            call = self.call if self._dtype is None else _mixed.running_in(None, self.call)
            if others := self._library_layers():
                with following(training, others):
                    output = call(*args, **kwargs)
            else:
                output = call(*args, **kwargs)
            output = self._in_its_type(_trees.mapped(constant, output, np.ndarray))
            if self.activity_regularizer is not None:
                self._add_activity_losses(output)
            if self.supports_masking:
                output = _masks.masked_output(self, output, (args, kwargs), first, masks)
            elif masks is not None and not _trees.leaves(_masks.masks_of(output), Node):
                self._warn_of_dropped(masks)
        if not context.is_inside:
            self._hand_over_losses()
        return output

    def _exact_inputs(self, x: Any) -> Any:
        """The data, with integers in the place of floats that would be rounded on their way."""
        return x

    def _training(self, given: Any) -> Any:
        """The caller's word counts first, and then that of the calls around."""
        if given is not None:
            return given
        if not context.is_inside and self._follows_switches and self.auto_update:
            return not self._is_inference
        return context.training

    @property
    def _is_inference(self) -> bool:
        return bool(vars(_base.Layer)["inference"].__get__(self))

    def _library_layers(self) -> list[_base.Layer]:
        """Its children that are not Keras's."""
        if is_ours(type(self)):
            children = map(vars(self).get, ("layer", "function", "activation"))
        else:
            children = (each for _, each in self.get_model_children())  # type: ignore[assignment]
        return [e for e in children if isinstance(e, _base.Layer) and not isinstance(e, Layer)]

    def _in_its_type(self, tree: Any) -> Any:
        """In mixed precision, a layer that was given a `dtype` works in float32 alone."""
        if self._dtype is None or _mixed.state.narrow is None:
            return tree

        def widened(x: Node) -> Node:
            if x.dtype != _mixed.state.narrow:
                return x
            return _masks.set_mask(cast(x, _dtypes.FLOAT32), mask_of(x))

        return _trees.mapped(widened, tree, Node)

    def _add_activity_losses(self, output: Any) -> None:
        """Each penalty is divided by the number of samples."""
        for each in _trees.leaves(output, Node):
            samples = len(each) // (context.steps or 1) if each.ndim else 1
            self.add_loss(self.activity_regularizer(each) / max(samples, 1))

    def _warn_of_dropped(self, masks: Any) -> None:
        # A TimeDistributed puts a mask of its own steps back.
        least = 0 if context.steps is None else 2
        if any(each.ndim >= least for each in _trees.leaves(masks, Node)):
            message = _masks.DROPPED.format(self.name, type(self).__name__)
            warnings.warn(message, stacklevel=_users_stack_level())

    # Building

    def _build_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`build` takes the first argument's shape, or those that it names, as in `key_shape`."""
        if "inference" in self._origin.attributes:
            _editing.refuse_reserved(self, "inference")
        call, build = signature_of(type(self).call), signature_of(type(self).build)
        given, first = call.by_name(args, kwargs), call.first(args, kwargs)
        named = {name: given.get(name.removesuffix("_shape")) for name in build.names}
        named = {name: shapes_in(each) for name, each in named.items() if each is not None}
        if len(build.names) > 1 and named:
            self._build_with((), named)
        else:
            self._build_with((shapes_in(first),) * build.takes_one, {})

    def _build_with(self, args: Any, kwargs: dict[str, Any]) -> None:
        """Saving calls this too, with the `_built_with` of a file."""
        if hasattr(type(self).build, "is_on_request"):
            self._note_built(args, kwargs)
        else:
            self.build(*args, **kwargs)

    def _lacks_weights(self) -> bool:
        has_none = is_ours(type(self)) and type(self).build is Layer.build
        return not self.built and (not has_none or "layer" in vars(self))

    def _note_built(self, args: Any, kwargs: dict[str, Any]) -> None:
        _ordering.note_members(self, by_age=True)
        self.built, self._built_with = True, (args, kwargs)
        if not self._trainable:  # its children may have been made since
            self.trainable = False

    def compute_output_shape(self, *shapes: Any, **named: Any) -> Any:
        """The shape of the output, with None for unknown sizes. It builds the layer.

        A keyword is the name of an argument of `call` with "_shape", as in `key_shape`.
        """
        args = tuple(None if each is None else tensors_for(each) for each in shapes)
        kwargs = {k.removesuffix("_shape"): tensors_for(v) for k, v in named.items() if v}
        if "input" in kwargs and not args:
            args = (kwargs.pop("input"),)
        return shapes_in(self._infer(args, kwargs))

    def _check_rank(self, given: Any, axes: str) -> None:
        """Of a tensor or a shape. `axes` is like "batch, ..., features"."""
        shape = getattr(given, "shape", given)
        if not is_shape(shape):
            raise TypeError(f"{self.name} takes one tensor, but was given several.")
        count = axes.count(",") + 1
        if len(shape) < count - 1 if "..." in axes else len(shape) != count:
            raise ShapeError(f"The input of {self.name} has shape {shape}, but must be ({axes}).")

    def _size_on(self, shape: Any, axis: int, expected: int | None = None) -> int:
        """The size of an axis that sizes the weights: known, and `expected` once they exist."""
        start = f"The input of {self.name} has shape {shape}. Axis {axis}"
        if shape[axis] is None:
            raise ShapeError(f"{start} sizes the weights, so it cannot be None.")
        if expected not in (None, shape[axis]):
            raise ShapeError(
                f"{start} is {shape[axis]} but must be {expected}, which the layer was built for."
            )
        return shape[axis]

    # What it is

    @property
    def metrics(self) -> list[Any]:
        """The metrics among its attributes and those of its children."""
        return [each for layer in self.iter_models() for _, each in layer._attributes_of(Metric)]

    @property
    def dtype(self) -> str:
        return np.dtype(config.precision).name

    variable_dtype = dtype

    @property
    def compute_dtype(self) -> str:
        """The 16-bit type during a step in mixed precision, and else `dtype`."""
        narrow = _mixed.state.narrow
        return self.dtype if narrow is None or self._dtype else narrow.name

    def _first_call(self) -> SymbolicCall:
        if not self._calls:
            raise AttributeError(f"{self.name} has never been called on symbolic tensors.")
        return self._calls[0]

    @property
    def input(self) -> Any:
        """The symbolic input of its first call, or the list of them."""
        return _one_or_all(self._first_call().inputs or [self._first_call().output])

    @property
    def output(self) -> Any:
        """The symbolic output of its first call, or the list of them."""
        return _one_or_all(tensors_in(self._first_call().output))

    def get_config(self) -> dict[str, Any]:
        """The arguments of `from_config`: as they were passed, or as their attributes are now."""
        made = signature_of(type(self).__init__)
        present = {"name": self.name, "trainable": self.trainable}
        present = {k: v for k, v in present.items() if made.takes_any or k in made.names}
        passed = made.by_name(self._origin.args, self._origin.kwargs)
        settings = _editing.present_settings(self, made.defaults | passed)
        if is_ours(type(self).__init__):
            return made.defaults | passed | settings | present
        if not is_ours(type(self).get_config) and not is_ours(type(self).from_config):
            # It writes and reads its own arguments, perhaps under other names.
            own = set(made.names) - set(_editing.names_of(self))
            return {k: v for k, v in (passed | settings).items() if k not in own} | present
        return passed | settings | present

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """A new layer with those arguments, and new weights. Layers among them are made anew."""
        return cls(**cloned(config, {}))

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes part in none of the original's symbolic calls."""
        return {name: value for name, value in vars(self).items() if name != "_calls"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={vars(self).get('name')}, built={self.built}>"


def cloned(tree: Any, made: dict[int, _base.Layer]) -> Any:
    """With a new layer for each of its layers. `made` keeps one that is used twice as one."""

    def clone(layer: _base.Layer) -> _base.Layer:
        if id(layer) not in made and not isinstance(layer, Layer):
            made[id(layer)] = _cloning.clone(layer)
        elif id(layer) not in made and isinstance(layer, Layer):
            config, kind = layer.get_config(), type(layer)
            is_users = not is_ours(kind.from_config)
            made[id(layer)] = kind.from_config(config) if is_users else kind(**cloned(config, made))
        return made[id(layer)]

    return _trees.mapped(clone, tree, _base.Layer)


def _one_or_all(tensors: list[KerasTensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors

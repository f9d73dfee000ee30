"""The base of everything that owns parameters or has children: layers and models."""

from __future__ import annotations

import importlib
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import numpy as np

from renom_like import _dtypes, _layout, config
from renom_like._changes import Watched
from renom_like._initializers import GlorotNormal, is_blank
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._registry import Configurable, is_ours
from renom_like._settings import flag
from renom_like.core import _arrays
from renom_like.core._node import Node, Variable, to_value
from renom_like.core._op import as_operand
from renom_like.cuda._switches import use_device
from renom_like.errors import ShapeError
from renom_like.layers._freezing import freezing
from renom_like.layers._holders import PLAIN, Indirect, found_among
from renom_like.layers._inference import call_outermost
from renom_like.layers._params import Params
from renom_like.layers._replicas import ATTRIBUTE, Replicable
from renom_like.layers._switching import Switch, sharing_if_outermost, switched

DEFAULT_INITIALIZER = GlorotNormal()
_ARRAYS = (Node, np.ndarray)
# Importing `keras` sets it. `keras_form(layer, args, kwargs)` gives what to call in the place of a
# layer that is called in Keras's ways, on symbolic tensors or with `training`; and else None.
keras_form: Callable[..., Any] | None = None
# A lock for each layer that is making its weights, by id.
_being_built: dict[int, Any] = {}


@contextmanager
def building(layer: Any) -> Iterator[None]:
    """Of threads whose first calls meet, one makes the weights, and the others wait for it."""
    with _being_built.setdefault(id(layer), threading.RLock()):
        try:
            yield
        finally:
            _being_built.pop(id(layer), None)


def call_layer(layer: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Run a layer's work, so that a trace and a shape error both know whose it is."""
    is_one_array = not kwargs and len(args) == 1 and isinstance(args[0], _ARRAYS)
    if not is_one_array and keras_form and (adapted := keras_form(layer, args, kwargs)):
        return adapted(*args, **kwargs)
    if mode.idle_layers is not None and mode.recording and isinstance(layer, Layer):
        is_switched = layer.auto_update or layer.inference or layer._prevent_update
        mode.idle_layers += () if is_switched else [layer]
    if mode.model is None and mode.recording and not mode.trace:
        return call_outermost(layer, call_layer, layer, function, *args, **kwargs)
    try:
        if mode.trace:
            return mode.trace.call(layer, function, *args, **kwargs)
        if (
            mode.recording
            and isinstance(layer, Layer)
            and not layer.auto_update
            and _is_fed(args, kwargs)
        ):
            with switched([layer], "_has_live_input", True):
                return function(*args, **kwargs)
        return function(*args, **kwargs)
    except ShapeError as error:
        # The innermost layer gives its kind, and each one around it the name of the one before.
        inner = vars(error).get("_layer_id")
        if inner is None:
            error._kind = name_of(layer)
        elif isinstance(layer, Layer):
            names = (name for name, child in layer._members() if id(child) == inner)
            error._path = (next(names, "?"), *error._path)
        vars(error)["_layer_id"] = id(layer)
        raise


def _is_fed(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a layer outside `train()` is given a live Node, in a loop of the user's.

    Its ops on that Node are recorded. So must be those on its weights alone, such as a reshape.
    """
    is_live = any(isinstance(each, Node) and each._is_live for each in (*args, *kwargs.values()))
    return is_live and getattr(mode.model, "_measured", None) is None


def _call_on_its_gpu(layer: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with use_device(layer._device_id):
        return call_layer(layer, function, *args, **kwargs)


def name_of(layer: Any) -> str:
    """The name of a layer's class, or of the function or op that serves as a layer."""
    return getattr(layer, "__name__", type(layer).__name__)


class Function(Watched, Configurable):
    """A layer with no parameters and no state, which is not counted among a model's children."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call_layer(self, self.forward, *args, **kwargs)

    forward: Callable[..., Any]


class Layer(Watched, Replicable, Configurable):
    """Calling it runs `forward`. A subclass need not call `super().__init__()`.

    Its children are the layers among its attributes, in containers, plain objects and closures too.
    """

    auto_update: Any = Switch(False)
    inference: Any = Switch(False)
    _prevent_update: Any = Switch(False)
    _has_live_input: Any = Switch(False)
    _trainable = True
    # The attributes of its class that hold layers or Variables. Each object takes them as its own.
    _OF_CLASS: frozenset[str] = frozenset()
    # A new layer, or a copy, has a plain mapping here until `params` is first read.
    _params: Any = types.MappingProxyType({})
    # The names of attributes that are saved with the parameters, such as running statistics.
    SERIALIZED: tuple[str, ...] = ()
    # Attributes that say what it is doing, and not what it is.
    _UNSAVED: tuple[str, ...] = (
        "_params",
        "_built_for",
        "auto_update",
        "inference",
        "_prevent_update",
        "_device_id",
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = () if is_ours(cls) else [pair for pair in vars(cls).items() if pair[0][:2] != "__"]
        cls._OF_CLASS |= {path.split(".")[0] for path, _ in found_among(own, (Layer, Variable))}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        vars(self).update((name, getattr(cls, name)) for name in sorted(cls._OF_CLASS))
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = call_layer if self._device_id is None else _call_on_its_gpu
        return call(self, self.forward, *args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The result for a batch. Define this, and call the layer or the model itself."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x).")

    @property
    def params(self) -> Params:
        """Its own parameters, by name. Assigning `{}` makes a layer initialise again."""
        if not isinstance(self._params, Params):
            vars(self)["_params"] = Params(self, self._params)  # which is no edit
        return self._params

    @params.setter
    def params(self, values: Mapping[str, Any]) -> None:
        self._params = Params(self, values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.params  # noqa: B018  (takes over the copied Variables)
        self._hold_frozen()

    # The tree

    def _attributes_of(self, kinds: Any, *but: str) -> Iterator[tuple[str, Any]]:
        """The objects of these kinds among its attributes, with their paths from it."""
        held = self._holders(but)
        if not held:
            return iter(())
        are_parts = kinds is Variable or kinds == (Layer, Function)
        found = list(found_among(held, kinds, self._OF_CLASS, are_parts))
        if found and type(found[-1][0]) is Indirect:
            # A function may use another layer's weight.
            is_own = lambda each: kinds is not Variable or each._layer in (None, self)
            found = [p for p in found if not getattr(p[0], "in_function", False) or is_own(p[1])]
            found = self._not_of_owners(found, held)
        return iter(found)

    def _holders(self, but: Sequence[str] = ()) -> list[tuple[str, Any]]:
        skipped, own = (*self._UNSAVED, "_origin", *but), list(vars(self).items())
        return [pair for pair in own if type(pair[1]) not in PLAIN and pair[0] not in skipped]

    def _not_of_owners(self, found: list[Any], held: list[tuple[str, Any]]) -> list[Any]:
        """`found`, without what lies in an object that also holds this layer, such as its trainer.

        That object's other models and metrics are not parts, unless the constructor made it.
        """
        holders = {getattr(path, "holder", 0) for path, _ in found} - {0}
        if not holders:
            return found
        layers: Any = list(found_among(held, Layer, self._OF_CLASS, in_functions=True))
        layers = [(path.holder, each) for path, each in layers if getattr(path, "holder", 0)]
        owners = {holder for holder, each in layers if _is_around(each, self)}
        if owners:
            made, age = set(map(id, self._origin.made.values())), self._origin.serial
            owners -= {
                key for key, each in layers if id(each) in made and each._origin.serial > age
            }
        return [pair for pair in found if getattr(pair[0], "holder", 0) not in owners]

    def _held_layers(self, *but: str) -> Iterator[tuple[str, Any]]:
        """The layers and `Function`s that it holds, except those in the attributes named."""
        return self._attributes_of((Layer, Function), *but)

    def _members(self, *but: str) -> Iterator[tuple[str, Any]]:
        """Its children and its `Function`s. A plain object may also hold a model around it."""
        for name, each in self._held_layers(*but):
            if type(name) is not Indirect or not _is_around(each, self):
                yield name, each

    def get_model_children(self) -> Iterator[tuple[str, Layer]]:
        """Each child, with its attribute's name; that of one in a list is like "blocks.0"."""
        return ((name, each) for name, each in self._members() if isinstance(each, Layer))

    def get_models(self, name: str) -> Iterator[tuple[str, Layer]]:
        """Itself as `name`, then each descendant once, depth first, with its dotted path."""
        return paths_from(self, name, again=())

    def iter_models(self) -> Iterator[Layer]:
        """Itself, then each descendant once, depth first."""
        return (layer for _, layer in self.get_models("root"))

    def _own_parameters(self) -> dict[str, Node]:
        """Its `params`, and the Variables among its attributes, which are trained as well."""
        held = self._attributes_of(Variable)
        own = dict(self.params)
        for path, variable in held:
            if type(path) is not Indirect or all(variable is not each for each in own.values()):
                own[type(path)(ATTRIBUTE + path)] = variable
        return own

    def _statistics(self) -> list[Node]:
        """What it learns from the data without a gradient."""
        return []

    def _parameters(self, with_statistics: bool = False) -> list[Node]:
        nodes: list[Node] = []
        for layer in self.iter_models():
            nodes += layer._own_parameters().values()
            nodes += layer._statistics() if with_statistics else ()
        return list({id(node): node for node in nodes}.values())

    # Switches, which reach every descendant

    def set_models(self, **attributes: Any) -> None:
        """Set attributes; `set_models(inference=True)` turns dropout off."""
        for layer in list(self.iter_models()):
            for name, value in attributes.items():
                setattr(layer, name, value)

    def _setting(self, name: str, value: Any) -> AbstractContextManager[Self]:
        """A block in which it and its descendants have this value, as this thread sees them."""
        return switched(list(self.iter_models()), name, value)

    @contextmanager
    def train(self) -> Iterator[Self]:
        """Within this block, ops on its parameters are recorded for `grad`."""
        with sharing_if_outermost(), self._setting("auto_update", True), mode.within(self, "block"):
            yield self

    @contextmanager
    def prevent_update(self) -> Iterator[Self]:
        """Within this block, `Grads.update` leaves its parameters alone."""
        with sharing_if_outermost(), self._setting("_prevent_update", True):
            yield self

    @property
    def trainable(self) -> bool:
        """Set it to False to freeze the parameters and the running statistics."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        trainable, weights = flag("trainable", value), self._parameters()
        with freezing(weights, trainable):
            for layer in list(self.iter_models()):
                layer._trainable = trainable
                layer._hold_frozen()
            for weight in weights:
                if hasattr(weight, "_follow_layer"):
                    weight._follow_layer(trainable)

    def _hold_frozen(self) -> None:
        """While frozen, own the Variables among its attributes, so that they are frozen too."""
        for _, variable in self._attributes_of(Variable):
            is_parameter = any(variable is each for each in self.params.values())
            if variable._layer in (None, self) and not is_parameter:
                variable._owner = None if self._trainable else weakref.ref(self)

    def set_auto_update(self, flag: bool) -> None:
        """`train()` without a block."""
        self.set_models(auto_update=flag)

    def set_prevent_update(self, flag: bool) -> None:
        """`prevent_update()` without a block."""
        self.set_models(_prevent_update=flag)

    def set_initializer(self, initializer: Callable[[Shape], np.ndarray]) -> None:
        """Use this initialiser for the weights that are made from now on."""
        for layer in self.iter_models():
            if hasattr(layer, "_initializer"):
                layer._initializer = initializer

    def truncate(self) -> None:
        """Reset recurrent state. A layer that has some overrides this."""
        for layer in self.iter_models():
            if layer is not self and layer._has_own_truncate():
                layer.truncate()

    def _has_own_truncate(self) -> bool:
        return getattr(self.truncate, "__func__", None) is not Layer.truncate

    def _stateful(self) -> list[Layer]:
        """The layers to call `truncate` on, for the effect of calling it on this one."""
        if self._has_own_truncate():
            return [self]
        return [layer for layer in self.iter_models() if layer._has_own_truncate()]

    def detach_graph(self) -> None:
        """Erase the graphs that lead to its parameters."""
        for parameter in self._parameters():
            parameter.detach_graph()

    # Weights

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the parameters and running statistics, layer by layer."""
        return [each.as_ndarray() for each in self._parameters(with_statistics=True)]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Overwrite the parameters, in `get_weights`' order. After an error none has changed."""
        parameters = self._parameters(with_statistics=True)
        arrays = [_dtypes.as_numbers(to_value(each), "A weight") for each in weights]
        if len(arrays) != len(parameters):
            raise ValueError(
                f"{name_of(self)} has {len(parameters)} weights, but was given {len(arrays)}. A "
                "layer makes its weights at its first call, or at once if given input_size."
            )
        for position, (parameter, array) in enumerate(zip(parameters, arrays, strict=True)):
            if parameter.shape != array.shape:
                raise ShapeError(
                    f"Weight {position} has shape {parameter.shape}, not {array.shape}."
                )
        for parameter, array in zip(parameters, arrays, strict=True):
            parameter.copy_from(array)


def paths_from(model: Layer, top: str, again: Container[str] | None) -> Iterator[tuple[str, Layer]]:
    """The model and its descendants, depth first. Those with an `Indirect` path come last.

    A layer that is held twice comes a second time under the paths in `again`; with None, under
    all its direct paths.
    """
    seen = set()
    waiting: list[tuple[str, Layer, tuple[int, ...]]] = [(top, model, ())]
    later: deque[tuple[str, Layer, tuple[int, ...]]] = deque()
    while waiting or later:
        path, layer, above = waiting.pop() if waiting else later.popleft()
        is_indirect = type(path) is Indirect
        if id(layer) in seen and (
            id(layer) in above or (is_indirect if again is None else path not in again)
        ):
            continue
        seen.add(id(layer))
        yield path, layer
        children, above = [], (*above, id(layer))
        for name, child in layer.get_model_children():
            if type(name) is Indirect:
                later.append((Indirect(f"{path}.{name}"), child, above))
            else:
                children.append((type(path)(f"{path}.{name}"), child, above))
        waiting += reversed(children)


def _is_around(outer: Any, inner: Layer) -> bool:
    """Whether `outer` holds `inner`. If each holds the other indirectly, the older is around."""
    is_older = outer._origin.serial < inner._origin.serial
    found = {id(outer)}
    waiting = [outer]
    while waiting and id(inner) not in found:
        layer = waiting.pop()
        held = layer._holders() if isinstance(layer, Layer) else ()
        for name, each in found_among(held, (Layer, Function), in_functions=True):
            if id(each) not in found and (is_older or type(name) is not Indirect):
                found.add(id(each))
                waiting.append(each)
    return id(inner) in found


def _sample_shape(input_size: Any) -> Shape:
    try:
        return _layout.as_shape(input_size)
    except TypeError:
        raise TypeError(
            f"input_size is one sample's shape, in whole numbers, not {input_size!r}. Leave it out "
            "to size the layer at its first call."
        ) from None


class Parametrized(Layer):
    """A layer whose `weight_initiallize(shape)` makes its parameters from one sample's shape.

    That happens at once if `input_size` is given, or else at any call that finds none.
    """

    def __init__(self, input_size: Any = None) -> None:
        if input_size is not None:
            self._build(_sample_shape(input_size))

    def weight_initiallize(self, input_size: Shape) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define weight_initiallize(shape).")

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        call = call_layer if self._device_id is None else _call_on_its_gpu
        return call(self, self._build_and_forward, x, *args, **kwargs)

    def _build_and_forward(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(x, "shape"):
            x = as_operand(x, "x")
        self._check_input(x.shape)
        if not self.params or id(self) in _being_built:
            with building(self):
                if not self.params:
                    self._build(tuple(x.shape[1:]))
        return self.forward(x, *args, **kwargs)

    def save(self, filename: Any) -> None:
        """Write its weights alone, as `Model.save_weights` does."""
        importlib.import_module("renom_like.saving").save(self, filename, whole=False)

    def load(self, filename: Any) -> None:
        """Take the weights that `save` wrote."""
        importlib.import_module("renom_like.saving").load_weights(self, filename)

    def _build(self, input_size: Shape) -> None:
        try:
            with mode.set(recording=False):  # an initialiser's own ops are not the model's
                self.weight_initiallize(input_size)
        except BaseException:
            self.params = {}  # half of them would pass for all
            raise
        self._built_for = input_size

    def _check_input(self, shape: Shape) -> None:
        """Refuse an input of the wrong rank before any parameter is sized from it."""


class Weighted(Parametrized):
    """A layer with weights `w` and biases `b`, and the trailing arguments that ReNom's share."""

    def __init__(
        self, input_size: Any, ignore_bias: bool, initializer: Any, weight_decay: float | None
    ) -> None:
        if not callable(initializer) or isinstance(initializer, type):
            raise TypeError(
                f"initializer is an object such as GlorotNormal(), not {initializer!r}."
            )
        self._ignore_bias = flag("ignore_bias", ignore_bias)
        self._initializer = initializer
        self._weight_decay = weight_decay
        if input_size is not None:
            self._check_input((1, *_sample_shape(input_size)))
        super().__init__(input_size)

    def _make_parameters(self, w_shape: Shape, b_shape: Shape) -> None:
        self.params = {"w": self._weight(w_shape)}
        if not self._ignore_bias:
            self.params["b"] = Variable(np.zeros(b_shape))

    def _weight(self, shape: Shape) -> Variable:
        """A weight from the initialiser. A filter lies channels-last."""
        if is_blank():
            stored, axes = _layout.stored_channels_last(tuple(shape))
            weight = Variable._of(np.zeros(stored, config.precision).transpose(axes))
        else:
            values = _dtypes.as_numbers(self._initializer(shape), "An initialiser's result")
            if values.shape != shape:
                raise ShapeError(f"The initialiser gave the shape {values.shape}, not {shape}.")
            weight = Variable(_arrays.channels_last(values))
        weight.weight_decay = self._weight_decay
        return weight

"""Keras's Model: functional or subclassed, over the library's `fit`."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np

from renom_like import _nests, models
from renom_like._initializers import is_blank
from renom_like._mode import mode
from renom_like._paths import FilePath, local_path
from renom_like._registry import is_ours
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras import _graph, _ordering, _summary, _trees
from renom_like.keras._building import on_request
from renom_like.keras._calling import context, signature_of
from renom_like.keras._checks import one_of, refuse
from renom_like.keras._compiling import compile_arguments
from renom_like.keras._graph import Graph
from renom_like.keras._input import InputLayer
from renom_like.keras._layer import ARRAYS, Layer, automatic_name
from renom_like.keras._lookup import lacking, only_defaults
from renom_like.keras._masks import with_masks
from renom_like.keras._symbolic import (
    KerasTensor,
    SymbolicCall,
    infer,
    shapes_in,
    tensors_for,
    tensors_in,
)
from renom_like.models._broadcasts import refusing_broadcasts


class Wiring(NamedTuple):
    """A model's symbolic inputs and outputs."""

    inputs: Any
    outputs: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model has none, and makes its own when they are asked for."""
        return type(None), ()


@lacking(
    "compile_from_config compiled compiled_loss compiled_metrics export get_compile_config "
    "get_metrics_result get_state_tree jit_compile make_predict_function make_test_function "
    "make_train_function predict_function run_eagerly set_state_tree stateless_compute_loss "
    "steps_per_execution test_function to_json train_function"
)
class Model(Layer, models.Model):
    """`Model(inputs, outputs)` is a functional model. A subclass may instead define `call`."""

    _KEY_PREFIX = "keras."
    _UNSAVED = (
        *Layer._UNSAVED,
        *models.Model._UNSAVED,
        *("loss", "_graph", "_freed", "_wiring"),
    )

    _EAGERLY = "run_eagerly=True"
    # `on_predict_batch_end` is given the batch's outputs.
    _LOGS_OUTPUTS = True

    loss: Any = None
    _graph: Graph | None = None
    _wiring: Wiring | None = None

    def __init__(self, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> None:
        is_functional = inputs is not None or outputs is not None
        if is_functional and type(self) is Model and kwargs.get("name") is None:
            kwargs["name"] = automatic_name("Functional")
        super().__init__(**kwargs)
        if _graph.is_graph(inputs):
            self._take(inputs)
            if not is_blank():  # a file's layers are built by their own records
                self._wired()
        elif is_functional:
            given = inputs, outputs
            inputs, outputs = _from_input_layers(inputs, outputs)
            self._take(_graph.graph_of(inputs, outputs))
            require_distinct_names(self._layers)
            # A copy, since the caller may go on to change its lists.
            self._wiring = _trees.mapped(lambda each: each, Wiring(inputs, outputs))
            self._replace_in_origin(*given)

    def _take(self, graph: Graph) -> None:
        self._graph, self._freed = graph, _graph.last_uses(graph)
        self._layers: list[Any] = list(graph["layers"])
        self.built = True
        if not self._trainable:
            self.trainable = False

    def _replace_in_origin(self, inputs: Any, outputs: Any) -> None:
        """A file holds the graph in the place of the constructor's symbolic arguments."""
        origin = self._origin
        stand_ins = [(tensors_in(inputs), self._graph), (tensors_in(outputs), None)]

        def replaced(argument: Any) -> Any:
            for at, (tensors, stand_in) in enumerate(stand_ins):
                if tensors_in(argument) == tensors:
                    del stand_ins[at]
                    return stand_in
            return argument

        origin.args = tuple(map(replaced, origin.args))
        origin.kwargs = {key: replaced(origin.kwargs[key]) for key in sorted(origin.kwargs)}

    # Calling

    def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
        """A functional model's layers, in the order in which they were connected."""
        if self._graph is None:
            raise NotImplementedError(
                f"{type(self).__name__} must define call(self, inputs), or be made with "
                "Model(inputs, outputs)."
            )
        starts = self._input_layers()
        arrays = _trees.leaves(self._in_order(inputs), ARRAYS)
        if len(arrays) != len(starts):
            names = [each.name for each in starts]
            raise ValueError(f"{self.name} takes the arrays {names}, but was given {len(arrays)}.")
        values = [each.call(x) for each, x in zip(starts, arrays, strict=True)]
        if mask is not None:
            values = with_masks(values, self._in_order(mask, is_checked=False))
        return _alone(_graph.run(self._graph, self._freed, values, Node, _call_on_nodes))

    def _input_layers(self) -> list[InputLayer]:
        assert self._graph is not None
        return [self._graph["layers"][at] for at in self._graph["input_layers"]]

    def _in_order(self, given: Any, is_checked: bool = True) -> Any:
        """With its leaves in the order of the inputs. A dict has their keys, or their names."""
        assert self._graph is not None
        structure = self._graph["inputs"]
        if isinstance(given, Mapping) and _graph.is_flat(structure):
            return _graph.picked(given, [each.name for each in self._input_layers()])
        return _graph.matched(structure, given, is_checked)

    @on_request
    def build(self, input_shape: Any = None) -> None:
        """Make the weights, for a batch of that shape."""
        if type(self).build is not Model.build:
            return
        if self.built:
            if self._graph is None and self._wired() and input_shape is not None:
                self._infer((tensors_for(input_shape),), {})  # a Sequential's must be its Input's
        else:
            self._note_built((input_shape,), {})
            try:
                self._infer((tensors_for(input_shape),), {})
            except BaseException:
                self.built, self._built_with = False, None
                raise

    def _warn_of_dropped(self, masks: Any) -> None:
        """Where it only passes tensors from layer to layer, the layer that drops one has warned."""
        if not is_ours(type(self).call):
            super()._warn_of_dropped(masks)

    # Its structure

    def _wired(self) -> Wiring | None:
        if self._wiring is None and self._graph is not None:
            starts = [each.output for each in self._input_layers()]
            outputs = _graph.run(self._graph, self._freed, starts, KerasTensor, _call_on_tensors)
            self._wiring = Wiring(_graph.filled(self._graph["inputs"], starts.__getitem__), outputs)
        return self._wiring

    def _ends(self) -> Wiring:
        if (wiring := self._wired()) is None:
            raise ValueError(
                f"{self.name} has no symbolic inputs and outputs. Those of a model come from "
                "Model(inputs, outputs), or from an Input at the start of a Sequential."
            )
        return wiring

    @property
    def inputs(self) -> list[KerasTensor]:
        return tensors_in(self._ends()[0])

    @property
    def outputs(self) -> list[KerasTensor]:
        return tensors_in(self._ends()[1])

    @property
    def input(self) -> Any:
        return super().input if self._wired() is None else self._ends()[0]

    @property
    def output(self) -> Any:
        return super().output if self._wired() is None else self._ends()[1]

    @property
    def input_shape(self) -> Any:
        return shapes_in(_alone(self._ends()[0]))

    @property
    def output_shape(self) -> Any:
        return shapes_in(_alone(self._ends()[1]))

    @property
    def layers(self) -> list[Any]:
        """Its children. Those of a functional model are in Keras's order."""
        self._wired()
        children = _ordering.as_given(self, self.get_model_children())
        return list({id(each): each for each in children}.values())

    def get_layer(self, name: str | None = None, index: int | None = None) -> Any:
        """One of the `layers`, by its name or by its position."""
        layers = self.layers
        if (name is None) == (index is None):
            raise ValueError("get_layer takes a name or an index, and not both.")
        if index is not None:
            if not -len(layers) <= index < len(layers):
                raise ValueError(f"{self.name} has {len(layers)} layers, so none at {index}.")
            return layers[index]
        names = [getattr(each, "name", None) for each in layers]
        if name not in names:
            raise ValueError(f"{self.name} has no layer {name!r}. Its layers are {names}.")
        return layers[names.index(name)]

    def summary(  # type: ignore[override]
        self,
        line_length: int | None = None,
        positions: Any = None,
        print_fn: Callable[[str], Any] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Any = None,
    ) -> None:
        """Print each layer's output shape and number of values."""
        refuse("summary", line_length=line_length, positions=positions, layer_range=layer_range)
        for line in _summary.lines(self, expand_nested, show_trainable):
            (print_fn or print)(line)

    # Training

    def compile(  # type: ignore[override]
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: Any = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Say how to train, with Keras's names and objects, in the present global policy.

        `run_eagerly=True` and `jit_compile=False` both have each op run as it is called.
        """
        only_defaults("compile", steps_per_execution=(steps_per_execution, 1))
        arguments = compile_arguments(optimizer, loss, loss_weights, metrics, weighted_metrics)
        if arguments.get("mixed_precision") == "float16":
            only_defaults("compile", auto_scale_loss=(auto_scale_loss, True))
        if not one_of(self, "jit_compile", jit_compile, "auto", True, False) or run_eagerly:
            arguments["capture"] = False
        super().compile(**arguments)
        self.loss = arguments["loss"]

    def _set_compile_settings(self, settings: Mapping[str, Any]) -> None:
        super()._set_compile_settings(settings)
        self.loss = settings["loss"]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Node:
        """The compiled loss of one batch, plus the `losses`."""
        terms = self._penalties()
        context.has_penalties = bool(terms)
        if self._require_compiled("compute_loss").arguments["loss"] is not None or not terms:
            terms.insert(0, super().compute_loss(x, y, y_pred, sample_weight))
        return functools.reduce(operator.add, terms)

    def _reported_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Node:
        is_users = getattr(self.compute_loss, "__func__", None) is not Model.compute_loss
        asks = "training" in signature_of(type(self).compute_loss).names
        flags = {"training": not self._is_inference} if asks else {}
        with (
            refusing_broadcasts(y_pred, y, "compute_loss") if is_users else contextlib.nullcontext()
        ):
            loss = self.compute_loss(x, y, y_pred, sample_weight, **flags)
        if is_users or context.has_penalties:
            running = self._require_compiled("fit").running_loss
            running.add_batch(loss, len(_nests.leaves(x)[0]))
        self._forget_losses()
        return loss

    def _forward_on(self, x: Any) -> Any:
        output = super()._forward_on(x)
        if self._measured is None and mode.trace:
            # In `predict`. A trace is used again only if nothing but its results is still held.
            self._forget_losses()
            for each in _trees.leaves(output, Node):
                vars(each).pop("_keras_mask", None)
                vars(each).pop("_scores", None)
        return output

    @property
    def metrics(self) -> list[Any]:
        """The compiled losses and metrics, and the metrics among its layers' attributes."""
        return models.Model.metrics.fget(self)  # type: ignore[attr-defined]

    @property
    def metrics_names(self) -> list[str]:
        return [each.name for each in self.metrics]

    @property
    def output_names(self) -> list[str]:
        """The names of the layers that give a functional model's outputs."""
        if self._graph is None:
            raise AttributeError("Only a functional model has output_names.")
        return _graph.output_names(self._graph)

    def _output_names(self) -> list[str]:
        """Outputs go by their layers' names, in logs and in the dicts of `compile` and `fit`."""
        return [] if self._graph is None else self.output_names

    def _as_arguments(self, x: Any) -> tuple[list[Any], dict[str, Any]]:
        return [x], {"training": not self._is_inference}

    def _exact_inputs(self, x: Any) -> Any:
        starts = [] if self._graph is None else self._input_layers()
        if not any("int" in str(each.dtype) for each in starts):
            return x
        arrays = _trees.leaves(self._in_order(x, is_checked=False), ARRAYS)
        exact = {id(a): each.exact(a) for each, a in zip(starts, arrays, strict=False)}
        return _trees.mapped(lambda each: exact.get(id(each), each), x, np.ndarray)

    def _takes_one_array(self) -> bool:
        if self._graph is not None:
            return len(self._graph["input_layers"]) == 1
        return self._inputs is not None and not any(map(_is_list, self._inputs[0]))

    def train(self) -> AbstractContextManager[Self]:  # type: ignore[override]
        """Within this block, ops on its weights are recorded for `grad`."""
        for layer in self._layers_below():
            if layer._follows_switches:
                layer._follows_switches = False
        return super().train()

    def _recording(self) -> AbstractContextManager[Self]:
        """`train` is no member in Keras, so a subclass may have one that means something else."""
        return Model.train(self)

    # Files

    def save(self, filepath: FilePath, overwrite: bool = True, zipped: Any = None) -> None:  # type: ignore[override]
        """Write all that `keras.models.load_model` needs, in this library's format."""
        refuse("save", zipped=zipped)
        refuse_hdf5(filepath)
        _check_overwriting(filepath, overwrite)
        super().save(filepath)

    def save_weights(
        self, filepath: FilePath, overwrite: bool = True, max_shard_size: Any = None
    ) -> None:
        """Write the weights alone, in this library's format."""
        refuse("save_weights", max_shard_size=max_shard_size)
        _check_overwriting(filepath, overwrite)
        super().save_weights(filepath)

    def load_weights(self, filepath: FilePath, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """Take the weights from a file of either kind. After an error, nothing has changed."""
        refuse("load_weights", skip_mismatch=skip_mismatch, **kwargs)
        try:
            super().load_weights(filepath)
        except ShapeError as error:
            if self.built:
                raise
            raise ShapeError(
                f"{error}\n{self.name} has not been built: call it once, or give it an Input."
            ) from None


def refuse_hdf5(filepath: FilePath) -> None:
    if os.fspath(filepath).lower().endswith((".h5", ".hdf5")):
        raise ValueError(
            f'A whole model cannot be saved as HDF5. End the name in ".keras", not as in '
            f"{filepath}, or use save_weights."
        )


def require_distinct_names(layers: list[Any]) -> None:
    named: dict[str, Any] = {}
    for layer in layers:
        if named.setdefault(layer.name, layer) is not layer:
            raise ValueError(f"Two of the model's layers have the name {layer.name!r}. Rename one.")


def _check_overwriting(filepath: FilePath, overwrite: bool) -> None:
    if not overwrite and local_path(filepath).exists():
        raise FileExistsError(f"{filepath} exists, and overwrite is False.")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | dict)


def _alone(tree: Any) -> Any:
    """As in Keras, a list of one tensor stands for that tensor."""
    return tree[0] if isinstance(tree, list | tuple) and len(tree) == 1 else tree


def _call_on_nodes(target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return _graph.function_of(target)(*args, **kwargs)


def _call_on_tensors(target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if isinstance(target, Layer):
        return target(*args, **kwargs)
    output = infer(_graph.function_of(target), args, kwargs)
    return SymbolicCall(target, args, kwargs, output).output


def _from_input_layers(inputs: Any, outputs: Any) -> tuple[Any, Any]:
    """The same calls. Inputs from the middle of another model are given InputLayers."""
    for name, tree in (("inputs", inputs), ("outputs", outputs)):
        found = _trees.leaves(tree)
        if not found or not all(isinstance(each, KerasTensor) for each in found):
            raise ValueError(
                f"{name} must be symbolic tensors, which come from keras.Input and from layers "
                f"called on those, alone or in a list or a dict. It is {tree!r}."
            )
    given = tensors_in(inputs)
    if len(set(given)) < len(given):
        raise ValueError(f"A tensor appears twice among the inputs: {inputs}.")
    if all(isinstance(each._call.target, InputLayer) for each in given):
        return inputs, outputs
    new = {
        each: InputLayer(batch_shape=each.shape, dtype=each.dtype).output
        for each in given
        if not isinstance(each._call.target, InputLayer)
    }
    renewed = functools.partial(_trees.mapped, lambda t: new.get(t, t), kinds=KerasTensor)
    for call in sorted(_graph.calls_between(given, outputs), key=lambda call: call.serial):
        old = tensors_in(call.output)
        if not set(old) <= set(given):
            made = _call_on_tensors(call.target, renewed(call.args), renewed(call.kwargs))
            new = dict(zip(old, tensors_in(made), strict=True)) | new
    return renewed(inputs), renewed(outputs)

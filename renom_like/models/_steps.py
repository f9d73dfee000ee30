"""The part of Model that works on one batch: `compile`, and the steps that can be overridden."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from renom_like import _nests
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.callbacks._base import Logs
from renom_like.core._arrays import Placeholder
from renom_like.core._deferred import DeferredTrace
from renom_like.core._mixed import running_in
from renom_like.core._node import Node
from renom_like.core._protocol import _users_stack_level
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError, TraceError
from renom_like.layers._base import Layer, name_of
from renom_like.layers._scores import Reading, squashed_by
from renom_like.layers._softmax import softmax
from renom_like.metrics import Metric
from renom_like.models import _interrupts, _precision
from renom_like.models._broadcasts import refusing_broadcasts
from renom_like.models._classes import ClassWeights
from renom_like.models._compiled import Compiled, as_output
from renom_like.models._data import Samples, unpack
from renom_like.models._penalties import gathering
from renom_like.models._summary import trace_of
from renom_like.optimizer import _rules
from renom_like.optimizer._base import Optimizer


class Steps(Layer):
    """A step takes `data`: x alone, (x, y) or (x, y, sample_weight), as Nodes."""

    optimizer: Any = None
    _compiled: Compiled | None = None
    # During a pass, the metrics among its layers' attributes.
    _measured: list[Metric] | None = None
    # The latest call's arguments and keywords, with placeholders for arrays. `summary` reads it.
    _inputs: tuple[list[Any], dict[str, Any]] | None = None
    # The rewritten lists of ops and the graphs of its steps.
    _prepared: Any = None
    # What a warning tells the user to pass to `compile`.
    _EAGERLY = "capture=False"
    _UNSAVED = (
        *Layer._UNSAVED,
        "optimizer",
        "_compiled",
        "_measured",
        "_prepared",
        "_inputs",
        "history",
        *("stop_training", "stop_evaluating", "stop_predicting"),
    )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        output = super().__call__(*args, **kwargs)
        if not mode.trace or isinstance(mode.trace, DeferredTrace):
            try:  # past `__setattr__`, since this is no edit of the model
                vars(self)["_inputs"] = _outline(args), _outline(kwargs) if kwargs else {}
            except TraceError:
                vars(self)["_inputs"] = None
        return output

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        *,
        mixed_precision: str | None = None,
        capture: bool | str = "auto",
    ) -> None:
        """Say how to train.

        optimizer: such as `rm.Adam()`; or "adam", "rmsprop" or "sgd", which are Keras's.
        loss: a name, a built-in loss, or a function of (output, target) that gives one value for
            each sample, or their mean.
        metrics: a list of names, `rm.metrics` objects and functions like a loss.
        mixed_precision: "bfloat16" or "float16", the type of products and of the activations
            between them. Weights, statistics and losses stay float32.
        capture: with "auto", a step's ops are fused, and on a GPU replayed as one graph; your own
            Python still runs at every step. With True it runs once for each batch shape in an
            epoch, so it must always call the same ops. With False every op runs as it is called.

        With several outputs, `loss`, `loss_weights` and `metrics` may be lists or dicts.
        """
        if isinstance(optimizer, str):
            if optimizer.lower() not in _rules.BY_NAME:
                known = ", ".join(map(repr, _rules.BY_NAME))
                raise ValueError(f"There is no optimizer {optimizer!r}. Use one of {known}.")
            optimizer = _rules.BY_NAME[optimizer.lower()]()
        elif not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"optimizer is a name or an object such as rm.Adam(), not {optimizer!r}."
            )
        self._compiled = Compiled(loss, loss_weights, metrics, mixed_precision, capture)
        self.optimizer = optimizer
        vars(self).pop("_prepared", None)  # its graphs hold the old optimiser's state

    def train_step(self, data: Any) -> Logs:
        """Train on one batch, and return the values to report."""
        logs, loss = self._measured_loss(data)
        self.minimize(loss)
        return logs

    def _measured_loss(self, data: Any) -> tuple[Logs, Node]:
        """The part of `train_step` that can be traced."""
        x, y, sample_weight = unpack(data)
        with contextlib.nullcontext() if self.auto_update else self._recording():
            forward = self._forward_on if mode.checked == id(self) else self._checked_forward_on
            y_pred, loss = self._outputs_and_loss(forward, x, y, sample_weight)
        return self._reported_metrics(x, y, y_pred, sample_weight), loss

    def _checked_forward_on(self, x: Any) -> Any:
        """Refuse a layer that should learn, and that would be neither trained nor saved."""
        called: list[Any] = []
        with mode.having("idle_layers", called):
            output = self._forward_on(x)
        own = set(map(id, self._parameters())) if called else set()
        for layer in called:
            weights = layer._own_parameters().values()
            if any(getattr(w, "_is_trained", False) and id(w) not in own for w in weights):
                raise ValueError(
                    f"{name_of(self)} calls a {name_of(layer)} that it does not hold, such as a "
                    "global one or one that each call makes anew, so fit could not train it and "
                    "save would lose it. Make it an attribute of the model, or, if it is to stay "
                    "as it is, set its trainable = False."
                )
        mode.checked = id(self)
        return output

    def test_step(self, data: Any) -> Logs:
        """Evaluate one batch, and return the values to report."""
        x, y, sample_weight = unpack(data)
        y_pred, _ = self._outputs_and_loss(self._forward_on, x, y, sample_weight)
        return self._reported_metrics(x, y, y_pred, sample_weight)

    def predict_step(self, data: Any) -> Any:
        """The outputs for one batch."""
        return self._forward_on(unpack(data)[0])

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None
    ) -> Node:
        """The compiled loss of one batch. Override it to add a penalty, or to use x."""
        compiled = self._require_compiled("compute_loss")
        return compiled.loss(y, y_pred, sample_weight, self._output_names())

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Logs:
        """Update the compiled metrics, and return all the logs. Only Keras's may be weighted."""
        compiled = self._require_compiled("compute_metrics")
        compiled.update_metrics(y, y_pred, sample_weight, self._output_names())
        logs = compiled.logs()
        for metric in self._layers_metrics() if self._measured is None else self._measured:
            if all(metric is not each for each in compiled.metrics()):
                logs[metric.name] = metric
        return logs

    def minimize(self, loss: Node, optimizer: Any = None, models: Any = ()) -> None:
        """Take one step against `loss`. If `models` lists layers or weights, only those change."""
        if not isinstance(loss, Node) or not loss._is_live:
            if any(getattr(each, "_is_trained", False) for each in self._parameters()):
                raise ValueError(
                    "The loss does not depend on any trainable weight. as_ndarray, float and "
                    "stop_gradient leave the graph: compute it with ops."
                )
            warnings.warn("The model has no trainable weights.", stacklevel=_users_stack_level())
            return
        if optimizer is None:
            self._require_compiled("minimize")
            optimizer = self.optimizer
        if not isinstance(models, tuple) or models:
            models = [_Chosen(models)]
        grads = _precision.gradients_for(optimizer, loss)
        with _interrupts.held():
            grads.update(optimizer, models)

    @property
    def metrics(self) -> list[Metric]:
        """The compiled losses and metrics, and the metrics among its layers' attributes."""
        compiled = self._compiled.metrics() if self._compiled is not None else []
        return list({id(metric): metric for metric in compiled + self._layers_metrics()}.values())

    def reset_metrics(self) -> None:
        """Start every running value again. `fit` does so at each epoch."""
        for metric in self.metrics:
            metric.reset_state()

    def _recording(self) -> contextlib.AbstractContextManager[Any]:
        """The block in which a training step runs."""
        return self.train()

    def _in_its_precision(self, step: Any) -> Any:
        """`step`, which runs in mixed precision if `compile` asked for it."""
        return running_in(self._compiled.narrow if self._compiled else None, step)

    def _require_compiled(self, method: str) -> Compiled:
        if self._compiled is None:
            raise RuntimeError(f"Call model.compile(optimizer=..., loss=...) before {method}.")
        return self._compiled

    def _direction_of(self, name: str) -> str | None:
        """Whether a better model moves the log of that name "up" or "down", if that is known.

        The names of several outputs' logs are known only after the first step.
        """
        logs: dict[str, Any] = {metric.name: metric for metric in self._layers_metrics()}
        logs |= {} if self._compiled is None else self._compiled.logs()
        name = name if name in logs else name.removeprefix("val_")
        direction = getattr(logs.get(name), "_direction", None)
        return direction or ("down" if name.split("_")[-1] == "loss" else None)

    def _layers_metrics(self) -> list[Metric]:
        return [each for layer in self.iter_models() for _, each in layer._attributes_of(Metric)]

    def _outputs_and_loss(self, forward: Any, x: Any, y: Any, weights: Any) -> tuple[Any, Node]:
        penalties: dict[int, Node] = {}
        with gathering.having("into", (self, penalties)):
            y_pred = forward(x)
        if penalties:
            return y_pred, self._extended_loss(x, y, y_pred, weights, *penalties.values())
        return y_pred, self._reported_loss(x, y, y_pred, weights)

    def _reported_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Node:
        if getattr(self.compute_loss, "__func__", None) is Steps.compute_loss:
            return self.compute_loss(x, y, y_pred, sample_weight)
        return self._extended_loss(x, y, y_pred, sample_weight)

    def _extended_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, *more: Node) -> Node:
        """Penalties, or an overridden `compute_loss`, make it other than the compiled loss."""
        with refusing_broadcasts(y_pred, y, "compute_loss"):
            loss = self.compute_loss(x, y, y_pred, sample_weight)
        loss = sum((each.sum() for each in more), loss)
        running = self._require_compiled("fit").running_loss
        running.add_batch(loss, len(_nests.leaves(x)[0]))
        return loss

    def _reported_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Logs:
        weights = [] if sample_weight is None else [sample_weight]
        with mode.unrecorded():  # so that an override may read the outputs with NumPy
            return self.compute_metrics(x, y, y_pred, *weights)

    def _output_names(self) -> Sequence[str] | None:
        """For a Keras model, the names of its outputs, if they have any."""
        return None

    def _class_weights(self, given: Any, samples: Samples | None = None) -> ClassWeights | None:
        """`samples` settle at once whether the targets are one-hot. Else the first batch does."""
        if given is None:
            return None
        reading = self._require_compiled("fit").sole_reading()
        axis = functools.partial(self._one_hot_axis, reading)
        weights = ClassWeights(given, axis, reading)
        if samples is not None:
            weights.of(*samples.rows(slice(1))[:2])
        return weights

    def _one_hot_axis(self, reading: Reading, x: Any, shape: Shape) -> int | None:
        """The axis of the classes in targets of that shape, or None if they hold labels."""
        own = 1 if self._output_names() is None else -1
        axis = own if reading.axis is None else reading.axis
        if reading.targets == "labels" or len(shape) < 2 or shape[axis] == 1:
            return None
        if reading.targets == "one-hot" or (output := self._output_for(x)) is None:
            return None if reading.targets == "binary" else axis
        if reading.targets == "binary" and squashed_by(output) is not softmax:
            return None
        return axis if output.shape[1:] == shape[1:] else None

    def _output_for(self, x: Any) -> Node | None:
        """A stand-in for its one output. None if it has several, or cannot be called on x."""
        outlines = _nests.mapped(lambda a: Placeholder((2, *a.shape[1:]), a.dtype), x)
        try:
            with mode.set(recording=False):
                trace = trace_of(self, self._as_arguments(outlines))
            (output,) = _nests.leaves(trace.calls[0].output)
        except Exception:  # a `train_step` may never call the model; any other step will raise it
            return None
        return output if isinstance(output, Node) else None

    def _forward_on(self, x: Any) -> Any:
        args, kwargs = self._as_arguments(x)
        return self(*args, **kwargs)

    def _as_arguments(self, x: Any) -> tuple[list[Any], dict[str, Any]]:
        """Several inputs are `forward`'s arguments if it asks for them, or else its one."""
        if _nests.is_nest(x):
            names, several = parameters_of(type(self).forward)
            if isinstance(x, Mapping) and (several or set(x) <= set(names)):
                return [], dict(x)
            if not isinstance(x, Mapping) and (several or len(x) == 1):
                return list(x), {}
        return [x], {}

    def _takes_one_array(self) -> bool:
        """Whether a list of arrays can only be samples, and not several inputs."""
        if self._inputs is None or parameters_of(type(self).forward)[1]:
            return False
        return any(isinstance(each, Placeholder) for each in self._inputs[0])

    # What `saving` needs to know of `compile`

    def _compile_settings(self) -> dict[str, Any] | None:
        return None if self._compiled is None else self._compiled.arguments

    def _set_compile_settings(self, settings: Mapping[str, Any]) -> None:
        self._compiled = Compiled(**settings)


class _Chosen:
    """Layers and weights, as one model for an update. With none, it changes nothing."""

    def __init__(self, given: Any) -> None:
        is_one = isinstance(given, Node) or hasattr(given, "_parameters")
        self._given = [given] if is_one else list(given)

    def _parameters(self) -> list[Node]:
        groups = ([each] if isinstance(each, Node) else each._parameters() for each in self._given)
        return [weight for group in groups for weight in group]


def on_host(outputs: Any) -> Any:
    """What `predict_step` gave, as ndarrays."""

    def read(output: Any) -> np.ndarray:
        node = as_output(output)
        if not node.ndim:
            raise ShapeError("forward gave one number, but predict needs a row for each sample.")
        return _precision.widened(node.as_ndarray())

    return _nests.mapped(read, outputs) if _nests.is_nest(outputs) else read(outputs)


@functools.lru_cache(maxsize=256)
def parameters_of(forward: Any) -> tuple[list[str], bool]:
    """The names of `forward`'s parameters, and whether it needs more than one input."""
    _, *parameters = inspect.signature(forward).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    several = len(needed) != 1 or needed[0].kind == needed[0].VAR_POSITIONAL
    return [p.name for p in parameters], several


def _outline(value: Any) -> Any:
    if isinstance(value, Node | np.ndarray | GPUValue):
        return Placeholder(value.shape, value.dtype)
    if _nests.is_nest(value) and len(value) <= 64:  # a longer list is data
        return _nests.mapped_children(lambda each, _: _outline(each), value)
    if not isinstance(value, int | float | str):
        raise TraceError(f"A {type(value).__name__} has no placeholder.")
    return value

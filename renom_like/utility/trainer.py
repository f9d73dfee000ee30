"""ReNom's training loop, with its events."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._mode import mode
from renom_like._settings import whole_number
from renom_like.core._grads import Grads
from renom_like.core._node import Node
from renom_like.layers._cross_entropy import SoftmaxCrossEntropy, softmax_cross_entropy
from renom_like.models._classes import refuse_signs, signs_in
from renom_like.utility._replicas import OneDevice, Replicas

__all__ = ["Trainer"]

Handler = Callable[["Trainer"], Any]
_EVENTS = ("start", "start_epoch", "forward", "loss", "backward", "grad", "updated", "end_epoch")


class _Events:
    """One handler for each event: `@events.start` or `events.start = handler` sets it."""

    _handlers: dict[str, Handler]

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        vars(self)["_handlers"] = {}
        for name, handler in handlers.items():
            setattr(self, name, handler)

    def __setattr__(self, name: str, handler: Handler) -> None:
        getattr(self, name)(handler)

    def __getattr__(self, name: str) -> Callable[[Handler], Handler]:
        if name not in _EVENTS:
            raise AttributeError(f"There is no event {name!r}; there are {', '.join(_EVENTS)}.")

        def register(handler: Handler) -> Handler:
            if not callable(handler):
                raise TypeError(f"A handler is a function of the trainer, not {handler!r}.")
            self._handlers[name] = handler
            return handler

        return register


class Trainer:
    """Trains `model` on a distributor's batches, with `loss_func(output, target)`.

    `regularization(model)` is added to the loss. A non-empty `events` replaces all the default
    handlers, which show progress and fill `train_loss_list` and `test_loss_list`.

    A handler can read `epoch`, `nth` (the batch), `avg_train_loss` and the distributors, and can
    read or replace `data`, `targets`, `outputs`, `losses` and `grads`, which are lists with one
    entry for each GPU that has a share of the batch. With `num_gpu` above 1, a step has the effect
    that it would have on one GPU.
    """

    def __init__(
        self,
        model: Any,
        num_epoch: int,
        loss_func: Callable[[Any, Any], Node],
        batch_size: int,
        optimizer: Any = None,
        shuffle: bool = True,
        events: Mapping[str, Handler] | None = None,
        num_gpu: int = 1,
        regularization: Callable[[Any], Any] | None = None,
    ) -> None:
        self.model = model
        self.num_epoch = whole_number("num_epoch", num_epoch, 0)
        self.loss_func = loss_func
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.optimizer = optimizer
        self.shuffle = shuffle
        self.events = _Events(events or _DEFAULTS)
        self.num_gpu = num_gpu
        self.regularization = regularization
        self.train_loss_list: list[float] = []
        self.test_loss_list: list[float] = []
        self._mean_loss: Any = 0.0
        self._bar: Any = None
        self._devices()

    @property
    def avg_train_loss(self) -> float:
        """The mean of this epoch's batch losses so far. Only reading it waits for a GPU."""
        return float(self._mean_loss)

    @avg_train_loss.setter
    def avg_train_loss(self, value: Any) -> None:
        self._mean_loss = float(value)

    def train(self, train_distributor: Any, test_distributor: Any = None) -> None:
        """Run `num_epoch` epochs. The default `end_epoch` measures the test distributor's loss."""
        devices = self._devices()
        for name, each in (("train", train_distributor), ("test", test_distributor)):
            if not hasattr(each, "batch") and (name == "train" or each is not None):
                raise TypeError(
                    f"{name}_distributor is an object such as rm.NdarrayDistributor(x, y), not "
                    f"{type(each).__name__}."
                )
            if hasattr(each, "__len__") and not len(each):
                raise ValueError(f"{name}_distributor has no samples.")
        self.train_distributor, self.test_distributor = train_distributor, test_distributor
        self.train_loss_list, self.test_loss_list = [], []
        self.epoch = self.nth = 0
        y = getattr(train_distributor, "y", None)
        self._signs = signs_in(y) if isinstance(y, np.ndarray) and y.dtype.kind in "if" else set()
        try:
            self._announce("start")
            while self.epoch < self.num_epoch:
                self.nth, self._mean_loss = 0, 0.0
                self._announce("start_epoch")
                batches = self.train_distributor.batch(self.batch_size, self.shuffle)
                for nth, (x, y) in enumerate(batches):
                    self.nth = nth
                    self.data, self.targets = devices.cut(x, y)
                    self._step(devices)
                self._announce("end_epoch")
                self._close_bar()
                self.epoch += 1
        finally:
            self._close_bar()

    def test(self, data: Any) -> np.ndarray:
        """The outputs for data (samples, ...), computed in batches with `inference` on."""
        data, size = _dtypes.as_numbers(data, "data"), self.batch_size
        batches = (data[start : start + size] for start in range(0, max(len(data), 1), size))
        return np.concatenate([np.asarray(self._inferred(x)) for x in batches])

    def _step(self, devices: OneDevice) -> None:
        self.model.set_models(inference=False)
        self._announce("forward")
        self.outputs = devices.each(_output_of, self.data)
        self._announce("loss")
        if self.epoch == 0 and self._signs == {-1, 1}:
            self._check_labels()
        self.losses = devices.each(
            self._loss, devices.losses(self.loss_func), self.outputs, self.targets
        )
        self._announce("backward")
        if not all(isinstance(loss, Node) and loss._is_live for loss in self.losses):
            raise ValueError(
                "The loss does not depend on any trainable parameter. as_ndarray, float and "
                "stop_gradient leave the graph: compute it with ops."
            )
        self.grads: list[Grads] = devices.gradients(self.losses)
        with mode.set(recording=False):
            value = devices.mean([Node(loss, _dtypes.FLOAT64).reshape(()) for loss in self.losses])
            self._mean_loss = (self._mean_loss * self.nth + value) / (self.nth + 1)
        self._announce("grad")
        self.grads[0].update(self.optimizer)
        self._announce("updated")

    def _check_labels(self) -> None:
        """With two classes, a label of -1 does not count, so -1 and 1 would train one class."""
        if self.loss_func is softmax_cross_entropy or type(self.loss_func) is SoftmaxCrossEntropy:
            shape, targets = self.outputs[0].shape, self.targets[0]
            # The batch is asked too, since a handler may have put other targets in its place.
            if shape[1:2] == (2,) and np.shape(targets) != shape and -1 in signs_in(targets):
                refuse_signs(self._signs, "train_distributor.y")

    def _loss(self, model: Any, loss_func: Any, output: Any, target: Any) -> Any:
        loss = loss_func(output, target)
        return loss if self.regularization is None else loss + self.regularization(model)

    def _inferred(self, x: Any) -> Any:
        self.model.set_models(inference=True)
        try:
            with mode.set(recording=False):
                return self.model(x)
        finally:
            self.model.set_models(inference=False)

    def _announce(self, event: str) -> None:
        if handler := self.events._handlers.get(event):
            handler(self)

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _devices(self) -> OneDevice:
        count = whole_number("num_gpu", self.num_gpu, 1)
        return OneDevice(self.model) if count == 1 else Replicas(self.model, count)


def _output_of(model: Any, x: Any) -> Any:
    """A Keras model is told by its argument, and not by `inference`, that it is being trained."""
    is_keras = hasattr(type(model), "_is_inference")
    return model(x, training=not model._is_inference) if is_keras else model(x)


def _open_bar(trainer: Trainer) -> None:
    """It shows only on a terminal."""
    from tqdm import tqdm

    samples = trainer.train_distributor
    steps = -(-len(samples) // trainer.batch_size) if hasattr(samples, "__len__") else None
    trainer._bar = tqdm(total=steps, desc=f"epoch {trainer.epoch}", leave=False, disable=None)


def _advance_bar(trainer: Trainer) -> None:
    if trainer._bar is not None and trainer._bar.update():
        trainer._bar.set_postfix(loss=trainer.avg_train_loss)


def _report_epoch(trainer: Trainer) -> None:
    trainer._close_bar()
    trainer.train_loss_list.append(trainer.avg_train_loss)
    line = f"epoch {trainer.epoch}: avg loss {trainer.avg_train_loss:.4f}"
    if trainer.test_distributor is not None:
        batches = trainer.test_distributor.batch(trainer.batch_size, False)
        losses = [float(trainer.loss_func(trainer._inferred(x), y)) for x, y in batches]
        trainer.test_loss_list.append(float(np.mean(losses)))
        line += f", avg test loss {trainer.test_loss_list[-1]:.4f}"
    print(line)


_DEFAULTS = {"start_epoch": _open_bar, "updated": _advance_bar, "end_epoch": _report_epoch}

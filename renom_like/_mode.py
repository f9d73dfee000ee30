"""How this thread's ops behave: whether they are traced, and whether they are recorded."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class PerThread(threading.local):
    """Attributes of which each thread has its own."""

    @contextlib.contextmanager
    def having(self, name: str, value: Any) -> Iterator[None]:
        """A block in which one attribute has this value."""
        before = getattr(self, name)
        try:
            setattr(self, name, value)
            yield
        finally:
            setattr(self, name, before)


class _Mode(PerThread):
    """With `recording` off, no op keeps anything for `grad`."""

    trace: Any = None
    recording = True
    # The model whose step this is, or else the outermost one that is being called.
    model: Any = None
    # The model whose `train()` block this is.
    block: Any = None
    # How many steps and blocks of training have begun.
    trainings = 0
    # Within a loop of the library's, such as `fit`.
    in_loop = False
    # Within the methods of a user's op, which treat Nodes as ndarrays.
    in_users_op = False
    # A list that takes each built-in op's class, operands and result, whether it is traced or not.
    calls: list[Any] | None = None
    # While it is a list, it gets each layer that is called with none of its switches on.
    idle_layers: list[Any] | None = None
    # The id of the model whose calls have been checked in this pass.
    checked = 0
    # In an eager step of training, the model's `WeightsLock`.
    weights_lock: Any = None
    # The replica's part of the batch, in a step that several share.
    shard: Any = None

    @contextlib.contextmanager
    def set(
        self, *, trace: Any = None, recording: bool, model: Any = None, in_users_op: bool = False
    ) -> Iterator[None]:
        """A block with a mode of its own, which takes nothing over from the one around it."""
        before = self.trace, self.recording, self.in_loop
        around = self.model, self.block, self.in_users_op
        try:
            self.trace, self.recording, self.in_loop = trace, recording, True
            self.model, self.block, self.in_users_op = model, None, in_users_op
            yield
        finally:
            self.trace, self.recording, self.in_loop = before
            self.model, self.block, self.in_users_op = around

    @contextlib.contextmanager
    def within(self, model: Any, name: str = "model") -> Iterator[None]:
        """A block with `model` as the attribute `name`. It counts in `trainings` if it trains."""
        before = getattr(self, name)
        try:
            setattr(self, name, model)
            self.trainings += self.is_training
            yield
        finally:
            setattr(self, name, before)

    @property
    def is_training(self) -> bool:
        """Whether this is a training step. What a callback does between two steps is not."""
        return self.recording and (
            getattr(self.model, "auto_update", False) or getattr(self.block, "auto_update", False)
        )

    def unrecorded(self) -> contextlib.AbstractContextManager[None]:
        """A block whose ops get no gradient, and still belong to the trace."""
        return self.set(trace=self.trace, recording=False)


mode = _Mode()


def catch_up(reason: str) -> None:
    """Run the ops that a step has put off. Call it before anything that they could notice.

    `reason` completes "The step is not captured, since it ...".
    """
    if mode.trace:
        mode.trace.catch_up(reason)

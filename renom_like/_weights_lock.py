"""Keeps a model's updates out of the eager steps with which other threads infer."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class WeightsLock:
    """A readers-writer lock on the weights. An update waits for readers, and new ones for it."""

    def __init__(self) -> None:
        # Held during an update, and while a program runs. Graphs also share their memory.
        self.running = threading.RLock()
        # A thread's id for each step that reads.
        self.readers: list[int] = []
        self._changed = threading.Condition(self.running)
        self._waiting = 0

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            # A step may wait for a helper thread that infers too, so this wait must end.
            self._changed.wait_for(lambda: not self._waiting or thread in self.readers, timeout=1)
            self.readers.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self.readers.remove(thread)
                self._changed.notify_all()

    def wait_for_readers(self) -> None:
        """Call it with `running` held, before an update."""
        own = {threading.get_ident()}
        self._waiting += 1
        try:
            self._changed.wait_for(lambda: own.issuperset(self.readers))
        finally:
            self._waiting -= 1
            self._changed.notify_all()

"""How every contender is measured within its process.

It takes three steps, then an epoch to warm up, and then the timed epochs. It waits for the GPU at
the end of each of these, by reading its loss, and nowhere else.
"""

import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.gpu import card
from benchmarks.workloads import LATENT, Task

FIRST_STEPS = 3
# Epochs are timed until both of these are reached.
LEAST_EPOCHS, LEAST_SECONDS = 3, 1.5
MOST_EPOCHS = 10_000
MARK = "The benchmark measured: "


class Clock:
    """Makes the data too, and takes that time off."""

    def __init__(self, task: Task, prepare: Callable[..., Any], uses_card: bool = True) -> None:
        """`prepare(x, y)` gives the arrays as the contender takes them, still on the host."""
        self.task, self.uses_card = task, uses_card
        start = time.time()
        self.x, self.y = prepare(*task.workload.data())
        self.data_seconds = time.time() - start
        # A GAN's losses do not fall. It sets this to its generator, whose images are judged.
        self.draw: Callable[[np.ndarray], Any] | None = None
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.third_step_at, self.used, self.began = 0.0, 0, 0.0

    def third_step(self, loss: float) -> None:
        self.third_step_at = time.time() - self.data_seconds
        self._note(loss)

    def lap(self, loss: float) -> bool:
        """Ends an epoch, and gives whether another is wanted."""
        self.seconds.append(time.perf_counter() - self.began)
        if self.uses_card:
            self.used = max(self.used, card.used_bytes())
        self._note(loss)
        timed, least = self.seconds[1:], 0 if self.task.rehearsal else LEAST_SECONDS
        return len(timed) < LEAST_EPOCHS or sum(timed) < least

    def _note(self, loss: float) -> None:
        if self.draw and np.isfinite(loss):
            noise = np.random.default_rng(0).standard_normal((64, LATENT), np.float32)
            loss = abs(np.mean(self.draw(noise), axis=0) - self.x.mean(axis=0)).mean()
        self.losses.append(float(loss))
        self.began = time.perf_counter()

    def run(self, train: Callable[[int], float]) -> None:
        """For a loop that is written out. `train` takes so many steps, and gives their loss."""
        self.third_step(train(FIRST_STEPS))
        steps = self.task.workload.steps
        while self.lap(train(steps)):
            pass

    def report(self, size: int, **more: Any) -> None:
        result = {"losses": self.losses, "size": size} | more
        if not self.task.rehearsal:
            ms = [1000 * each / self.task.workload.steps for each in self.seconds[1:]]
            result |= {"epochs_ms": ms, "used": self.used, "third_step_at": self.third_step_at}
        print(MARK + json.dumps(result), flush=True)

"""One workload through `fit` on a GPU: python -m benchmarks.gpu.ours WORKLOAD [--tf32]

`--setup profiled` lists the costliest kernels of one epoch, through torch.profiler.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import renom_like as rm
from benchmarks.gpu.clock import FIRST_STEPS, MOST_EPOCHS, Clock
from benchmarks.ours import arrays, compiled, size_of
from benchmarks.workloads import Task

KERNELS = 10


def watching_epochs(on_epoch_end: Callable[..., None]) -> Any:
    """Takes the place of `History`'s method. A callback would make `fit` upload at each epoch."""
    return mock.patch.object(rm.callbacks.History, "on_epoch_end", on_epoch_end)


def train(task: Task, clock: Clock, lap: Callable[[float], bool]) -> rm.Model:
    """All epochs are one call of `fit`, which uploads the data once."""
    rm.set_cuda_active(True)
    if not rm.is_cuda_active():
        sys.exit("There is no usable GPU. See: python -m renom_like check")
    rm.config.allow_tf32 |= task.tf32
    rm.set_renom_seed(0)
    model, loss = compiled(task), "loss"
    if task.name == "gan":
        clock.draw, loss = lambda z: rm.to_value(model.generator(z)), "generator_loss"
    fit = functools.partial(model.fit, clock.x, clock.y, task.workload.batch_size, verbose=0)
    clock.third_step(fit(steps_per_epoch=FIRST_STEPS).history[loss][0])

    def on_epoch_end(_: Any, epoch: int, logs: Any) -> None:
        model.stop_training = not lap(logs[loss])

    with watching_epochs(on_epoch_end):
        fit(epochs=MOST_EPOCHS)
    return model


def costliest(averages: Iterable[Any], steps: int) -> list[dict[str, Any]]:
    """From the profiler's averages: each kernel's µs and launches in a step, and its share."""
    kernels = [each for each in averages if each.device_type.name == "CUDA"]
    kernels.sort(key=lambda each: -each.self_device_time_total)
    total = sum(each.self_device_time_total for each in kernels)
    return [
        {
            "name": each.key,
            "launches": each.count / steps,
            "microseconds": each.self_device_time_total / steps,
            "share": each.self_device_time_total / total,
        }
        for each in kernels[:KERNELS]
    ]


def profile(task: Task, clock: Clock) -> None:
    """CUPTI sees every kernel of the process. It starts before our graph is captured."""
    import torch

    activity = torch.profiler.ProfilerActivity
    activities = [activity.CPU if task.rehearsal else activity.CUDA]
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1)
    if not task.rehearsal:
        torch.cuda.init()
    with torch.profiler.profile(activities=activities, schedule=schedule) as profiler:

        def lap(loss: float) -> bool:
            if clock.seconds:  # the profiled epoch, which follows the warm-up
                return False
            clock.lap(loss)
            profiler.step()
            return True

        model = train(task, clock, lap)
    kernels = costliest(profiler.key_averages(), task.workload.steps)
    if not (kernels or task.rehearsal):
        sys.exit("torch.profiler saw no kernel. Is CUPTI there, and may it be used?")
    clock.report(size_of(model), kernels=kernels)


def main(task: Task) -> None:
    clock = Clock(task, functools.partial(arrays, task))
    if task.setup == "profiled":
        return profile(task, clock)
    clock.report(size_of(train(task, clock, clock.lap)))


if __name__ == "__main__":
    main(Task.parsed("profiled", gpu=True))

"""Learning rates that change with the number of updates, with Keras 3's names and formulas."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any, Self

import numpy as np

from renom_like import _settings
from renom_like._registry import Configurable

__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]


class LearningRateSchedule(Configurable):
    """A subclass defines `__call__(step)`: the rate after `step` updates, counted from 0."""

    def __call__(self, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, step).")

    def get_config(self) -> dict[str, Any]:
        """The arguments with which `from_config` makes an equal schedule."""
        if not is_dataclass(self):
            raise NotImplementedError(f"{type(self).__name__} must define get_config(self).")
        return asdict(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**config)


def _elementwise(rate: Callable[[Any, int], float]) -> Callable[[Any, Any], Any]:
    """A formula for one step, which then also takes an array or a tensor of steps."""

    @functools.wraps(rate)
    def rates(self: Any, step: Any) -> Any:
        if isinstance(step, int | float):
            return rate(self, step)  # type: ignore[arg-type]
        steps = np.asarray(step)
        return np.reshape([rate(self, each) for each in steps.ravel().tolist()], steps.shape)[()]

    return rates


def _check(schedule: LearningRateSchedule, at_least_0: Sequence[str], *above_0: str) -> None:
    for name in (*at_least_0, *above_0):
        check = _settings.positive if name in above_0 else _settings.checked
        setattr(schedule, name, check(name, getattr(schedule, name)))


@dataclass(eq=False)
class _PeriodicDecay(LearningRateSchedule):
    initial_learning_rate: float
    decay_steps: float
    decay_rate: float
    staircase: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        _check(self, ["initial_learning_rate", "decay_rate"], "decay_steps")
        self.staircase, self.name = bool(self.staircase), self.name or type(self).__name__

    def _periods(self, step: int) -> float:
        return step // self.decay_steps if self.staircase else step / self.decay_steps


class ExponentialDecay(_PeriodicDecay):
    """initial * decay_rate ** (step / decay_steps); `staircase` rounds the quotient down."""

    @_elementwise
    def __call__(self, step: int) -> float:
        return self.initial_learning_rate * self.decay_rate ** self._periods(step)


class InverseTimeDecay(_PeriodicDecay):
    """initial / (1 + decay_rate * step / decay_steps); `staircase` rounds the quotient down."""

    @_elementwise
    def __call__(self, step: int) -> float:
        return self.initial_learning_rate / (1 + self.decay_rate * self._periods(step))


@dataclass(eq=False)
class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` up to and including the step `boundaries[i]`, and the last value after that."""

    boundaries: Sequence[float]
    values: Sequence[float]
    name: str | None = "PiecewiseConstant"

    def __post_init__(self) -> None:
        self.boundaries = [_settings.checked("A boundary", each) for each in self.boundaries]
        self.values = [_settings.checked("A value", each) for each in self.values]
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} values, one "
                f"for each stretch, but there are {len(self.values)}."
            )
        if any(earlier > later for earlier, later in itertools.pairwise(self.boundaries)):
            raise ValueError(f"boundaries must be in rising order, not {self.boundaries}.")

    @_elementwise
    def __call__(self, step: int) -> float:
        return self.values[bisect.bisect_left(self.boundaries, step)]


@dataclass(eq=False)
class PolynomialDecay(LearningRateSchedule):
    """end + (initial - end) * (1 - step / decay_steps) ** power, and then the end rate.

    With `cycle`, `decay_steps` counts as its first multiple that is not below the step.
    """

    initial_learning_rate: float
    decay_steps: float
    end_learning_rate: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    name: str | None = "PolynomialDecay"

    def __post_init__(self) -> None:
        _check(self, ["initial_learning_rate", "end_learning_rate", "power"], "decay_steps")
        self.cycle = bool(self.cycle)

    @_elementwise
    def __call__(self, step: int) -> float:
        cycles = max(math.ceil(step / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - step / (cycles * self.decay_steps), 0)
        end = self.end_learning_rate
        return end + (self.initial_learning_rate - end) * left**self.power


def _cosine(progress: float, alpha: float, height: float = 1) -> float:
    return alpha + (1 - alpha) * height * (1 + math.cos(math.pi * min(progress, 1))) / 2


@dataclass(eq=False)
class CosineDecay(LearningRateSchedule):
    """Half a cosine wave over `decay_steps`, down to `alpha` times the rate that it began at.

    With a `warmup_target`, the rate first goes there in a straight line, over `warmup_steps`.
    """

    initial_learning_rate: float
    decay_steps: float
    alpha: float = 0.0
    name: str | None = "CosineDecay"
    warmup_target: float | None = None
    warmup_steps: float = 0

    def __post_init__(self) -> None:
        _check(self, ["initial_learning_rate", "alpha", "warmup_steps"], "decay_steps")
        if self.warmup_target is not None:
            _check(self, ["warmup_target"])

    @_elementwise
    def __call__(self, step: int) -> float:
        initial, target = self.initial_learning_rate, self.warmup_target
        if target is None:
            return initial * _cosine(step / self.decay_steps, self.alpha)
        if step < self.warmup_steps:
            return initial + (target - initial) * step / self.warmup_steps
        return target * _cosine((step - self.warmup_steps) / self.decay_steps, self.alpha)


@dataclass(eq=False)
class CosineDecayRestarts(LearningRateSchedule):
    """Cosine decays, each `t_mul` times as long and `m_mul` times as high as the one before."""

    initial_learning_rate: float
    first_decay_steps: float
    t_mul: float = 2.0
    m_mul: float = 1.0
    alpha: float = 0.0
    name: str | None = "SGDRDecay"

    def __post_init__(self) -> None:
        _check(self, ["initial_learning_rate", "m_mul", "alpha"], "first_decay_steps", "t_mul")

    @_elementwise
    def __call__(self, step: int) -> float:
        periods, growth = step / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts, progress = divmod(periods, 1)
        elif (reach := 1 + periods * (growth - 1)) > 0:
            # The margin keeps the logarithm's rounding from putting a restart one step late.
            restarts = math.floor(math.log(reach, growth) + 1e-12)
            progress = (reach / growth**restarts - 1) / (growth - 1)
        else:  # periods that shrink have a finite sum, and the last is over
            restarts, progress = 0, 1
        return self.initial_learning_rate * _cosine(progress, self.alpha, self.m_mul**restarts)

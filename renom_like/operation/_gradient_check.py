"""Compares an op's gradients with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, config
from renom_like.core._node import Node, Variable, to_value
from renom_like.cuda.gpuvalue import GPUValue

# How far a float64 result may be from the true one, relative to its size.
_ROUNDING = 16 * np.finfo(np.float64).eps
# The share by which the slopes on the two sides of a kink differ at least.
_KINK = 0.01
# How many steps the inputs are moved to get away from kinks.
_NUDGE = 1e4

_Point = dict[int, np.ndarray]


def gradient_check(
    function: Callable[..., Any],
    *inputs: Any,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
    samples: int = 64,
) -> None:
    """Raise an AssertionError unless the gradients of `function(*inputs)` are right.

    It runs on the active device, in float64. Each input that is an array of floats is checked;
    the others are passed as they are. The function gives a Node, or a tuple of Nodes.

    Of an input with more than `samples` elements, that many are checked, and one direction that
    moves them all. Where the function has a kink, the check is repeated a little way off.
    """
    floats = {at: to_value(each) for at, each in enumerate(inputs) if _is_float(each)}
    point = {at: np.array(each, np.float64) for at, each in floats.items()}
    if not any(array.size for array in point.values()):
        raise ValueError("gradient_check needs an input that is an array of floats, and not empty.")
    if not (step > 0 and rtol >= 0 and atol >= 0 and samples >= 1):
        raise ValueError("step and samples must be above 0, and rtol and atol at least 0.")
    check = _Check(function, inputs, step, rtol, atol, samples, np.random.default_rng(0))
    with config.using(precision=np.float64), np.errstate(all="ignore"):
        if not any(check.kinks_at(point).values()):
            return
        for at, share in check.kinks_at(check.nudged(point)).items():
            if share > 0.5:
                raise AssertionError(
                    f"The gradient of input {at} cannot be checked: the function is not smooth "
                    "there. Does it compute in float32, or need a smaller step?"
                )


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray | Node | GPUValue) and value.dtype in _dtypes.FLOATS


class _Slope(NamedTuple):
    """What the backward pass and finite differences give along one direction."""

    place: str
    backward: float
    central: float
    allowed: float
    is_kink: bool

    @property
    def excess(self) -> float:
        """By how much it is further off than allowed. At a kink, any finite slope will do."""
        if not np.isfinite(self.backward) and np.isfinite(self.central):
            return np.inf
        return 0 if self.is_kink else max(abs(self.backward - self.central) - self.allowed, 0)


@dataclass
class _Check:
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    step: float
    rtol: float
    atol: float
    samples: int
    random: np.random.Generator

    def kinks_at(self, point: _Point) -> dict[int, float]:
        """Check each input, and give the share of its directions that cross a kink."""
        value = self._value(point)
        if not np.isfinite(value).all():
            raise ValueError("The function is not finite at or near these inputs. Choose others.")
        if not np.allclose(value, self._value(point), rtol=1e-9, atol=1e-12):
            raise ValueError("The function gave two results for equal inputs. Seed it within.")
        # Unequal weights, as an upstream gradient of ones would hide many mistakes.
        weights = self.random.uniform(0.5, 2, value.size) * self.random.choice([-1, 1], value.size)
        shares = {}
        for at, gradient in self._gradients(point, weights).items():
            slopes = list(self._slopes(point, at, value, weights, gradient))
            if wrong := [slope for slope in slopes if slope.excess]:
                elements = [slope for slope in wrong if slope.place.startswith("at")]
                worst = max(elements or wrong, key=lambda slope: slope.excess)
                hint = "" if gradient.any() else " Its whole gradient is 0: was none sent to it?"
                raise AssertionError(
                    f"The gradient of input {at}, of shape {gradient.shape}, is wrong in "
                    f"{len(wrong)} of {len(slopes)} checks. The worst is {worst.place}: the "
                    f"backward pass gives {worst.backward:.8g} and finite differences give "
                    f"{worst.central:.8g}, which is {abs(worst.backward - worst.central):.3g} "
                    f"off where {worst.allowed:.3g} is allowed.{hint}"
                )
            shares[at] = sum(slope.is_kink for slope in slopes) / max(len(slopes), 1)
        return shares

    def nudged(self, point: _Point) -> _Point:
        """Upwards, since more functions end below 0 than above some value."""
        return {
            at: np.asarray(x + _NUDGE * self._steps(x) * self.random.uniform(0.5, 1, x.shape))
            for at, x in point.items()
        }

    def _steps(self, x: np.ndarray) -> np.ndarray:
        return self.step * np.where(np.isfinite(x), np.maximum(abs(x), 1), 1)

    def _outputs(self, nodes: dict[int, Any]) -> list[Node]:
        result = self.function(*(nodes.get(at, each) for at, each in enumerate(self.inputs)))
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        for output in outputs:
            if not isinstance(output, Node):
                raise TypeError(f"The function must give Nodes, not {type(output).__name__}.")
        return outputs

    def _value(self, point: _Point) -> np.ndarray:
        """All elements of the results, in one row."""
        outputs = self._outputs({at: Node(x) for at, x in point.items()})
        return np.concatenate([output.as_ndarray().ravel() for output in outputs], dtype=np.float64)

    def _gradients(self, point: _Point, weights: np.ndarray) -> _Point:
        variables = {at: Variable(x) for at, x in point.items()}
        gradients = {at: np.zeros(x.shape) for at, x in point.items()}
        for output in self._outputs(variables):
            own, weights = np.split(weights, [output.size])
            grads = output.grad(own.reshape(output.shape), detach_graph=False)
            for at, variable in variables.items():
                gradients[at] += np.asarray(grads.get(variable, 0))
        return gradients

    def _directions(self, x: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
        """Each has a description, the change of `x`, and the length of that change."""
        steps = self._steps(x)
        for flat in self.random.permutation(x.size)[: self.samples]:
            index = tuple(map(int, np.unravel_index(flat, x.shape)))
            change = np.zeros(x.shape)
            change[index] = steps[index]
            yield f"at {index}", change, steps[index]
        if x.size > self.samples:
            yield "along a random direction", steps * self.random.uniform(-1, 1, x.shape), self.step

    def _slopes(
        self, point: _Point, at: int, value: np.ndarray, weights: np.ndarray, gradient: np.ndarray
    ) -> Iterator[_Slope]:
        x = point[at]
        for place, change, length in self._directions(x):
            after = self._value(point | {at: x + change}) - value
            before = value - self._value(point | {at: x - change})
            right, left = weights @ after / length, weights @ before / length
            central, spread = (right + left) / 2, abs(right - left)
            changed = (after != 0) | (before != 0)
            noise = _ROUNDING * np.linalg.norm((weights * value)[changed]) / length
            allowed = self.atol + self.rtol * abs(central) + noise
            is_smooth = np.isfinite(spread) and spread <= _KINK * abs(central) + 100 * allowed
            backward = np.sum(gradient * change, where=change != 0) / length
            # A kink too slight to be told from a curve leaves the slope between the two sides'.
            yield _Slope(place, backward, central, allowed + spread / 2, not is_smooth)

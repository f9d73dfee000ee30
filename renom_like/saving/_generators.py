"""NumPy's and Python's random generators, as plain data."""

import random
from typing import Any

import numpy as np

from renom_like.errors import FileFormatError

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def state_of(generator: Any) -> Any:
    """The state of one of NumPy's generators, or of an object that has `getstate`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def described(generator: Any) -> list[Any]:
    """What a saved model holds of one of the `GENERATORS`: its class's name, and its state."""
    state = state_of(generator)
    if type(generator) is random.Random:
        version, words, spare = state
        state = [version, list(words), spare]
    return [type(generator).__name__, state]


def generator_from(kind: str, state: Any) -> Any:
    """A generator that goes on from what `described` gave."""
    made: Any
    if kind == "Random":
        made = random.Random(0)
        made.setstate((state[0], tuple(state[1]), state[2]))
        return made
    # NumPy would read its buffers at any position that it is given.
    is_inside = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if state["bit_generator"] not in _BIT_GENERATORS or not is_inside:
        raise FileFormatError("It has a random generator that is not one of NumPy's.")
    bits = getattr(np.random, state["bit_generator"])(0)
    made = np.random.RandomState(bits) if kind == "RandomState" else np.random.Generator(bits)
    set_state(made, state)
    return made

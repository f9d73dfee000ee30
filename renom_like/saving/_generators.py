"""NumPy's and Python's random generators, as plain data."""

import random
from typing import Any

import numpy as np

from renom_like.errors import FileFormatError

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def state_of(generator: Any) -> list[Any]:
    """Its class's name, and its state."""
    if type(generator) is random.Random:
        version, words, spare = generator.getstate()
        return ["Random", [version, list(words), spare]]
    if type(generator) is np.random.RandomState:
        return ["RandomState", generator.get_state(legacy=False)]
    return ["Generator", generator.bit_generator.state]


def generator_from(kind: str, state: Any) -> Any:
    """One that goes on from what `state_of` gave."""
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
    if kind == "RandomState":
        made = np.random.RandomState(bits)
        made.set_state(state)
        return made
    bits.state = state
    return np.random.Generator(bits)

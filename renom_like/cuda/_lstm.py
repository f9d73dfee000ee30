"""One step of an LSTM as low-level calls. Results overwrite the GPUValues that the caller gives.

u is (N, 4M), with the gates in the order g, f, i, o; wc is (1, 3M); all others are (N, M). The
`state` is the memory c, and z is the output h.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from renom_like.cuda import _cells
from renom_like.cuda._cells import split
from renom_like.cuda._formula import Formula
from renom_like.cuda._handler import float_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError


def culstm_forward_activate(u: GPUValue) -> None:
    """Apply tanh to the candidate in u (N, 4M), and the sigmoid to the three gates, in place."""
    _check(u)
    _launch(_lstm_activate, split(u, 4), split(u, 4))


def culstm_forward(u: GPUValue, state: GPUValue, previous_state: GPUValue, z: GPUValue) -> None:
    """Write `state` and z (N, M), from the activated u (N, 4M) and `previous_state`."""
    _check(u, state=state, previous_state=previous_state, z=z)
    _launch(_lstm_advance, [*split(u, 4), previous_state], [state, z])


def culstm_backward(
    u: GPUValue,
    state: GPUValue,
    previous_state: GPUValue,
    dz: GPUValue,
    dstate: GPUValue,
    du: GPUValue,
    dprevious_state: GPUValue,
) -> None:
    """Write du and `dprevious_state`, from the gradients of z and `state`.

    It is the backward pass of both forward calls: u is activated, and du is the gradient of u as
    it was before.

    u and du are (N, 4M), and the others (N, M).
    """
    given = {"previous_state": previous_state, "state": state, "dz": dz, "dstate": dstate}
    _check(u, **given, du=du, dprevious_state=dprevious_state)
    _launch(_lstm_retreat, [*split(u, 4), *given.values()], [*split(du, 4), dprevious_state])


def cupeepholelstm_forward(
    u: GPUValue, wc: GPUValue, previous_state: GPUValue, state: GPUValue, z: GPUValue
) -> None:
    """Write `state` and z (N, M), and activate u (N, 4M) in place, with peepholes wc (1, 3M)."""
    _check(u, wc=wc, previous_state=previous_state, state=state, z=z)
    gates = split(u, 4)
    _launch(_peephole_advance, [*gates, previous_state, *split(wc, 3)], [*gates, state, z])


def cupeepholelstm_backward(
    u: GPUValue,
    previous_state: GPUValue,
    state: GPUValue,
    next_u: GPUValue,
    wc: GPUValue,
    dz: GPUValue,
    next_du: GPUValue,
    next_dstate: GPUValue,
    du: GPUValue,
    dstate: GPUValue,
    dwc: GPUValue,
) -> None:
    """Write du (N, 4M), the whole gradient of `state`, and dwc (N, 3M), a row for each sample.

    u is as `cupeepholelstm_forward` left it. The `next_` arrays are those of the following step,
    and zeros at the last.
    """
    own = {"previous_state": previous_state, "state": state, "dz": dz, "next_dstate": next_dstate}
    _check(u, **own, next_u=next_u, wc=wc, next_du=next_du, du=du, dstate=dstate, dwc=dwc)
    later = split(next_u, 4)[1], *split(next_du, 4)[1:3]
    inputs = [*split(u, 4), *own.values(), *later, *split(wc, 3)]
    _launch(_peephole_retreat, inputs, [*split(du, 4), dstate, *split(dwc, 3)])


def _check(u: GPUValue, **others: GPUValue) -> None:
    float_device(u=u, **others)
    if u.ndim != 2 or u.shape[1] % 4:
        raise ShapeError(f"u has shape {u.shape}, but must be (batch, 4 * units).")
    units = u.shape[1] // 4
    shapes = dict.fromkeys(("du", "next_u", "next_du"), u.shape)
    shapes |= {"wc": (1, 3 * units), "dwc": (len(u), 3 * units)}
    for name, array in others.items():
        expected = shapes.get(name, (len(u), units))
        if array.shape != expected:
            raise ShapeError(
                f"{name} has shape {array.shape} but must have {expected}, because u has shape "
                f"{u.shape}, read as (batch, 4 * units)."
            )


_lstm_activate = lambda g, f, i, o: (np.tanh(g), *map(_cells.sigmoid, (f, i, o)))


def _lstm_advance(g: Any, f: Any, i: Any, o: Any, before: Any) -> _cells.Values:
    c = _cells.lstm_memory(g, f, i, before)
    return c, _cells.lstm_output(o, c)


_lstm_retreat = lambda g, f, i, o, before, c, dh, dc: _cells.lstm_backward(
    (g, f, i, o), before, c, dh, dc
)
_peephole_advance = lambda g, f, i, o, c, pf, pi, po: _cells.lstm(g, f, i, o, c, (pf, pi, po))


def _peephole_retreat(
    g: Any, f: Any, i: Any, o: Any, before: Any, c: Any, dh: Any, next_dc: Any,
    next_f: Any, next_df: Any, next_di: Any, pf: Any, pi: Any, po: Any,
) -> _cells.Values:  # fmt: skip
    later = _cells.memory_retreat(next_dc * next_f, next_df, next_di, pf, pi)
    do, dc = _cells.output_retreat(o, c, dh, later, po)
    dg, df, di, _, _ = _cells.lstm_backward((g, f, i, o), before, c, dh, later, (pf, pi, po))
    return dg, df, di, do, dc, *_cells.peephole_terms(df, di, do, before, c)


@functools.cache
def _fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return Formula(function, "lstm_call")


def _launch(
    function: Callable[..., Any], inputs: Sequence[GPUValue], outputs: Sequence[GPUValue]
) -> None:
    def safe(array: GPUValue) -> GPUValue:
        """A kernel may write an element where it has read it, but allows no other overlap."""
        sharing = [each for each in outputs if each._lease is array._lease]
        in_place = any(
            (each._ptr, each._strides) == (array._ptr, array._strides) for each in sharing
        )
        return array.copy() if sharing and not in_place else array

    if outputs[0].size and len({each._ptr for each in outputs}) < len(outputs):
        raise ValueError("Two of the results were given the same memory. Each needs its own.")
    _fused(function)(*map(safe, inputs), out=outputs)

"""The recurrent layers, and the op for one step of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._mixed import Role
from renom_like.core._node import Node, Variable
from renom_like.core._op import ArrayOp, Gradients, Saved
from renom_like.cuda._cells import unstack
from renom_like.cuda._formula import Formula
from renom_like.errors import ShapeError
from renom_like.layers._base import DEFAULT_INITIALIZER, Weighted
from renom_like.layers._dense import checked_size
from renom_like.layers._sequences import SEQUENCE_AXES, lstm_sequence
from renom_like.layers._unrolled import CELLS, Unrolled, Weights, check_rank, count_units, empty

_STEP_AXES = ("batch", "features")
_copy = Formula(lambda x: x, "state")


class RecurrentStep(ArrayOp):
    """The state after x (N, D). A GRU's is h (N, M); an LSTM's is h and c, stacked as (2, N, M).

    A `state` of None stands for zeros.
    """

    _role = Role.NARROW

    def __new__(cls, x: Any, w: Any, wr: Any, b: Any, wc: Any, state: Any, cell: str) -> Self:
        return cls._apply(x, w, wr, b, wc, state, cell=cell)

    @staticmethod
    def _shape(
        x: Shape, w: Shape, wr: Shape, b: Shape, wc: Shape, state: Shape | None, cell: str
    ) -> Shape:
        units = count_units(CELLS[cell], x, _STEP_AXES, Weights(w, wr, b, None, wc))
        shape = (x[0], units) if CELLS[cell].states == 1 else (2, x[0], units)
        if state not in (None, shape):
            raise ShapeError(
                f"x has shape {x}, so the state must have shape {shape[-2:]}, but the earlier "
                f"steps left one of {(state or ())[-2:]}. Call truncate() before a new batch."
            )
        return shape

    @classmethod
    def _forward(
        cls, x: Array, w: Array, wr: Array, b: Array, wc: Array, state: Array, cell: str
    ) -> tuple[Array, Unrolled]:
        shape = (CELLS[cell].states, 1, len(x), len(wr))
        before = _arrays.zeros_like(x, x.dtype, shape) if state is None else state.reshape(shape)
        after = empty(x, shape)
        weights = Weights(w, wr, b, None, wc)
        run = Unrolled(
            CELLS[cell], x.reshape(1, *x.shape), weights, unstack(before), unstack(after)
        )
        return after.reshape(shape[2:] if len(after) == 1 else (2, *shape[2:])), run

    def _backward(self, dy: Array, saved: Saved, cell: str) -> Gradients:
        run = saved.extra
        if isinstance(run.x, np.ndarray) != isinstance(dy, np.ndarray):  # the switch was flipped
            x, w, wr, b, wc, state = saved.inputs
            _, run = self._forward(x, w, wr, b, wc, state, cell)
        dh, dc = (dy, None) if dy.ndim == 2 else unstack(dy)
        dx, dweights, dh, carried = run.gradients(dh.reshape(1, *dh.shape), dc, saved.wanted)
        dx = None if dx is None else unstack(dx)[0]
        dstate = _joined(dh, carried, dy) if saved.wanted[-1] else None
        return dx, dweights.w, dweights.wr, dweights.b, dweights.wc, dstate


def _joined(dh: Array, carried: Array, like: Array) -> Array:
    """The gradient of a state, from its parts through the product and along the memory."""
    if like.ndim == 2:
        return dh + carried
    stacked = empty(like, like.shape)
    for source, target in zip((dh, carried), unstack(stacked), strict=True):
        _copy(source, out=(target,))
    return stacked


class _Recurrent(Weighted):
    """Makes the parameters of a cell."""

    _cell: ClassVar[str]
    _axes: ClassVar[Sequence[str]] = _STEP_AXES

    def __init__(
        self,
        output_size: int | None,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        self._output_size = None if output_size is None else checked_size(output_size)
        super().__init__(input_size, ignore_bias, initializer, weight_decay)

    def weight_initiallize(self, input_size: Shape) -> None:
        cell, units = CELLS[self._cell], checked_size(self._output_size)
        width = cell.gates * units
        shapes = {"w": (input_size[-1], width), cell.recurrent_name: (units, width)}
        if self._cell == "peephole":
            shapes["wc"] = (1, 3 * units)
        made = {}
        for name, shape in shapes.items():
            self._make_parameters(shape, (1, width))
            made[name] = self.params.w
        if not self._ignore_bias:
            bias = np.zeros((1, width))
            if cell.states == 2:
                bias[:, units : 2 * units] = 1  # an open forget gate keeps the memory at first
            made["b"] = Variable(bias)
        self.params = made

    def _check_input(self, shape: Shape) -> None:
        check_rank(shape, self._axes)


class _Stepping(_Recurrent):
    """Takes one step a call, and keeps its state until `truncate()`."""

    def weight_initiallize(self, input_size: Shape) -> None:
        self.truncate()  # a state that earlier weights left means nothing now
        super().weight_initiallize(input_size)

    def forward(self, x: Any) -> Node:
        params, kept = self.params, self._kept()
        wr = params[CELLS[self._cell].recurrent_name]
        wc = params.wc if self._cell == "peephole" else None
        state = RecurrentStep(x, params.w, wr, params.get("b"), wc, kept.get("_state"), self._cell)
        kept["_state"] = state
        return state if state.ndim == 2 else state[0]

    def truncate(self) -> None:
        """Start the next call from a state of zeros."""
        self._kept().pop("_state", None)
        super().truncate()

    def _kept(self) -> dict[str, Any]:
        """Where the state is."""
        return mode.trace.state_of(self) if mode.trace else vars(self)


class Lstm(_Stepping):
    """One step a call: x (N, D) gives h (N, M). The state is kept until `truncate()`.

    `x @ w + h @ wr + b` splits into g, f, i and o. Then c = sigmoid(i) tanh(g) + sigmoid(f) c,
    and h = sigmoid(o) tanh(c).
    """

    _cell = "lstm"


class PeepholeLstm(_Stepping):
    """`Lstm` whose gates f, i and o also see c, through the three parts of wc (1, 3M)."""

    _cell = "peephole"


class Gru(_Stepping):
    """One step a call: x (N, D) gives h (N, M). The state is kept until `truncate()`.

    w, u and b split into z, r and n. With the gates z and r, n = tanh(x @ wn + r (h @ un) + bn),
    and h = z h + (1 - z) n.
    """

    _cell = "gru"


class ChainedLSTM(_Recurrent):
    """An `Lstm` over whole sequences: x (N, T, D) gives the last h (N, M). It keeps no state.

    `input_size` is D or (T, D).
    """

    _cell = "lstm"
    _axes = SEQUENCE_AXES

    def __init__(
        self,
        output_size: int,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        if input_size is not None and np.size(input_size) == 1:
            input_size = (1, *np.ravel(input_size))
        super().__init__(output_size, input_size, ignore_bias, initializer, weight_decay)

    def forward(self, x: Any) -> Node:
        return lstm_sequence(x, self.params.w, self.params.wr, self.params.get("b"))

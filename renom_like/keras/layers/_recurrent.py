"""LSTM, GRU, SimpleRNN and Bidirectional."""

from __future__ import annotations

from typing import Any, ClassVar

from renom_like._settings import flag, whole_number
from renom_like.core._node import Node
from renom_like.core._product import dot
from renom_like.errors import ShapeError
from renom_like.keras import _trees, activations
from renom_like.keras._building import on_request
from renom_like.keras._checks import one_of, rate_of
from renom_like.keras._layer import Layer
from renom_like.keras._lookup import lacking
from renom_like.keras._symbolic import is_inferring
from renom_like.keras.layers._core import as_rows
from renom_like.keras.layers._dropout import _Dropping
from renom_like.layers import _stepwise
from renom_like.layers._cell_sequence import SEQUENCE_CELLS, cell_sequence
from renom_like.layers._masked_steps import Packed, Unpacked, as_mask, check_mask
from renom_like.layers._resampling import repeated
from renom_like.layers._sequences import RecurrentSequence
from renom_like.layers._weight_views import SwappedGates
from renom_like.operation import concat, sum
from renom_like.operation._sources import filled

_AXES = "batch, steps, features"


@lacking("cell reset_state reset_states state_size states", hooks="get_initial_state inner_loop")
class _Recurrent(_Dropping):
    """Runs as one op where the library has one for it, and else a step at a time."""

    _kind: ClassVar[str]
    _gates: ClassVar[int]
    _states: ClassVar[int] = 1
    recurrent_activation: Any = None

    def __init__(
        self,
        units: int,
        activation: Any,
        *,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        use_cudnn: Any = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = whole_number("units", units, 1)
        self.activation = activations.get(activation)
        self.use_bias = flag("use_bias", use_bias)
        self._declare("kernel", kernel_initializer, kernel_regularizer)
        self._declare("recurrent", recurrent_initializer, recurrent_regularizer)
        self._declare("bias", bias_initializer, bias_regularizer)
        self.dropout = rate_of("dropout", dropout)
        self.recurrent_dropout = rate_of("recurrent_dropout", recurrent_dropout)
        self.return_sequences = flag("return_sequences", return_sequences)
        self.return_state = flag("return_state", return_state)
        self.go_backwards = flag("go_backwards", go_backwards)
        self.unroll = flag("unroll", unroll)
        self.zero_output_for_mask = flag("zero_output_for_mask", zero_output_for_mask)
        self.use_cudnn = one_of(self, "use_cudnn", use_cudnn, "auto", False)

    def build(
        self, sequences_shape: Any = None, initial_state_shape: Any = None, input_shape: Any = None
    ) -> None:
        """`input_shape` is the name that saved files may have for the first."""
        shape = input_shape if sequences_shape is None else sequences_shape
        self._check_rank(shape, _AXES)
        features, width = self._size_on(shape, -1), self._gates * self.units
        self.kernel = self._weight("kernel", (features, width))
        self.recurrent_kernel = self._weight("recurrent", (self.units, width), "recurrent_kernel")
        self.bias = self._make_bias(width) if self.use_bias else None

    def _make_bias(self, width: int) -> Node:
        return self._weight("bias", (width,))

    def _biases(self) -> tuple[Any, Any]:
        """That of the input terms, and that of the recurrent terms."""
        return self.bias, None

    def _library_weights(self) -> list[Any]:
        """w, wr, b and br, as the whole-sequence ops take them."""
        return [self.kernel, self.recurrent_kernel, *self._biases()]

    def _library_cell(self) -> str | None:
        """The name of the cell as it is set, if those ops have it."""
        names = {activations.tanh: "tanh", activations.relu: "relu"}
        name = f"{self._kind} {names.get(self.activation)}"
        has_plain_gates = self.recurrent_activation in (None, activations.sigmoid)
        return name if has_plain_gates and name in SEQUENCE_CELLS else None

    def _cell(self, cells: _stepwise.Cells) -> Any:
        raise NotImplementedError

    def call(
        self, sequences: Node, initial_state: Any = None, mask: Any = None, training: Any = False
    ) -> Any:
        self._check_rank(sequences, _AXES)
        x, features = sequences, self._size_on(sequences.shape, -1, len(self.kernel))
        if not x.shape[1]:
            raise ShapeError(f"The input of {self.name} has shape {x.shape}: there are no steps.")
        if mask is not None:
            mask = as_mask(mask)
            check_mask(x.shape, mask.shape)
        if self.go_backwards:
            x, mask = x[:, ::-1], None if mask is None else mask[:, ::-1]
        if training and self.dropout:
            x = x * self._noise((len(x), 1, features), self.dropout, x)
        rate = self.recurrent_dropout if training else 0
        # The ops run on past a sample's end, where a state that ReLU does not bound could overflow.
        may_overflow = mask is not None and self.activation is activations.relu
        cell = None if rate or self.unroll or may_overflow else self._library_cell()
        states, hold = self._given_states(initial_state, len(x)), not self.zero_output_for_mask
        if (
            cell in ("lstm tanh", "gru tanh")
            and self.use_cudnn
            and not (states or self.return_state)
        ):
            return self._with_cudnn_route(x, mask)
        if cell is None:
            output, states = self._by_steps(x, states, mask, rate)
        else:
            memory, weights = self.return_state and self._states == 2, self._library_weights()
            output, states = cell_sequence(cell, x, weights, states, mask, hold, memory)
            output = output if self.return_sequences else output[:, -1]
        return (output, *states) if self.return_state else output

    def _given_states(self, initial_state: Any, batch: int) -> list[Node]:
        states, wanted = _trees.leaves(initial_state, Node), [(batch, self.units)] * self._states
        if initial_state is not None and (shapes := [each.shape for each in states]) != wanted:
            raise ShapeError(
                f"The initial_state of {self.name} must have the shapes {wanted}, not {shapes}."
            )
        return states

    def _with_cudnn_route(self, x: Node, mask: Node | None) -> Node:
        every, (w, wr, b, br) = self.return_sequences, self._library_weights()
        settings = {"cell": self._kind, "reverse": False, "return_sequences": every}
        if mask is None:
            return RecurrentSequence(x, w, wr, b, br, None, **settings)
        y = RecurrentSequence(Packed(x, mask), w, wr, b, br, sum(mask, axis=1), **settings)
        if every:
            return Unpacked(y, mask, hold=not self.zero_output_for_mask)
        return y * mask[:, -1:] if self.zero_output_for_mask else y

    def _by_steps(self, x: Node, states: list[Node], mask: Node | None, rate: float) -> Any:
        if is_inferring() and x.shape[1] > 1:  # one step shows the shapes
            y, states = self._by_steps(x[:, :1], states, None, rate)
            return repeated(y, (1, x.shape[1], 1)) if self.return_sequences else y, states
        shape, (b, br) = (len(x), self.units), self._biases()
        terms = dot._apply(as_rows(x), self.kernel, b).reshape(*x.shape[:2], self.kernel.shape[1])
        states = states or [filled(shape, 0, terms.dtype)] * self._states
        dropped = self._noise(shape, rate, terms) if rate else None
        functions = self.activation, self.recurrent_activation
        # A copy, which a cell may cut into views and so leave the Variable at its address.
        cell = self._cell(_stepwise.Cells(+self.recurrent_kernel, br, dropped, *functions))
        hold = not self.zero_output_for_mask
        outputs, states = _stepwise.scanned(cell, terms, states, mask, hold)
        return _stepwise.stacked(outputs) if self.return_sequences else outputs[-1], states

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """A sequence keeps its mask. The states, which come after it, have none."""
        return mask if self.return_sequences else None


class SimpleRNN(_Recurrent):
    """h = activation(x @ kernel + h @ recurrent_kernel + bias), over x (batch, steps, features)."""

    _kind, _gates = "simple", 1

    def __init__(
        self, units: int, activation: Any = "tanh", use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(units, activation, use_bias=use_bias, **kwargs)

    def _cell(self, cells: _stepwise.Cells) -> Any:
        return cells.simple


class LSTM(_Recurrent):
    """An LSTM over x (batch, steps, features). Its weights hold the gates i, f, c and o."""

    _kind, _gates, _states = "lstm", 4, 2

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, use_bias=use_bias, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.unit_forget_bias = flag("unit_forget_bias", unit_forget_bias)

    def _make_bias(self, width: int) -> Node:
        bias = super()._make_bias(width)
        if self.unit_forget_bias:
            values = bias.as_ndarray()
            values[self.units : 2 * self.units] = 1
            bias.copy_from(values)
        return bias

    def _library_weights(self) -> list[Any]:
        return [None if w is None else SwappedGates(w) for w in super()._library_weights()]

    def _cell(self, cells: _stepwise.Cells) -> Any:
        return cells.lstm


class GRU(_Recurrent):
    """A GRU over x (batch, steps, features). Its weights hold the gates z, r and h."""

    _kind, _gates = "gru", 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, use_bias=use_bias, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.reset_after = flag("reset_after", reset_after)

    def _make_bias(self, width: int) -> Node:
        return self._weight("bias", (2, width) if self.reset_after else (width,))

    def _biases(self) -> tuple[Any, Any]:
        if self.bias is None or not self.reset_after:
            return self.bias, None
        both = +self.bias  # views of the Variable itself would move it at each update
        return both[0], both[1]

    def _library_cell(self) -> str | None:
        return super()._library_cell() if self.reset_after else None

    def _cell(self, cells: _stepwise.Cells) -> Any:
        return cells.gru if self.reset_after else cells.gru_reset_before


_MERGES = {
    "concat": lambda a, b: concat(a, b, axis=-1),
    "sum": lambda a, b: a + b,
    "mul": lambda a, b: a * b,
    "ave": lambda a, b: (a + b) / 2,
    None: lambda a, b: (a, b),
}


@lacking("reset_state reset_states states")
class Bidirectional(Layer):
    """Two layers like `layer`, of which the second reads the steps backwards."""

    def __init__(
        self,
        layer: Any,
        merge_mode: str | None = "concat",
        weights: Any = None,
        backward_layer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(weights=weights, **kwargs)
        if not all(isinstance(each, _Recurrent) for each in (layer, backward_layer or layer)):
            raise TypeError(f"Bidirectional takes an LSTM, a GRU or a SimpleRNN, not {layer!r}.")
        self.merge_mode = one_of(self, "merge_mode", merge_mode, *_MERGES)
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state

        def like(model: _Recurrent, prefix: str, go_backwards: bool) -> _Recurrent:
            name = model.name if backward_layer is None else model.name.removeprefix("forward_")
            own = {"name": f"{prefix}_{name}", "go_backwards": go_backwards}
            own["zero_output_for_mask"] = self.return_sequences
            return type(model).from_config(model.get_config() | own)

        self.forward_layer = like(layer, "forward", layer.go_backwards)
        if backward_layer is None:
            self.backward_layer = like(layer, "backward", not layer.go_backwards)
            return
        traits = [
            (each.go_backwards == (each is layer), each.return_sequences, each.return_state)
            for each in (layer, backward_layer)
        ]
        if traits[0] != traits[1]:
            raise ValueError(
                "backward_layer must differ from layer in go_backwards, and agree with it in "
                "return_sequences and return_state."
            )
        self.backward_layer = backward_layer
        backward_layer.zero_output_for_mask = self.return_sequences

    def __setattr__(self, name: str, value: Any) -> None:
        """What it returns is what its two layers do."""
        if name in ("return_sequences", "return_state") and name in vars(self):
            for layer in (self.forward_layer, self.backward_layer):
                setattr(layer, name, value)
                layer.zero_output_for_mask = layer.return_sequences
        super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        own = {"layer": self.forward_layer, "backward_layer": self.backward_layer}
        return config | own if own.keys() <= config.keys() else config

    @on_request
    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            if not layer.built:
                layer.build(sequences_shape)

    def call(
        self, sequences: Node, initial_state: Any = None, mask: Any = None, training: Any = None
    ) -> Any:
        states = _trees.leaves(initial_state, Node)
        halves = states[: len(states) // 2] or None, states[len(states) // 2 :] or None
        (a, *first), (b, *second) = (
            _trees.leaves(layer(sequences, initial_state=half, mask=mask))
            for layer, half in zip((self.forward_layer, self.backward_layer), halves, strict=True)
        )
        merged = _MERGES[self.merge_mode](a, b[:, ::-1] if b.ndim == 3 else b)
        return (*_trees.leaves(merged), *first, *second) if first else merged

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        count = 2 if self.merge_mode is None else 1
        return [mask] * count if self.forward_layer.return_sequences else None

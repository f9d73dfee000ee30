"""The fully connected layer, and the one that prepares its input."""

from typing import Any

from renom_like._layout import Shape
from renom_like._window import per_axis
from renom_like.core._node import Node
from renom_like.core._product import dot
from renom_like.errors import ShapeError
from renom_like.layers._base import DEFAULT_INITIALIZER, Function, Weighted
from renom_like.operation import flatten


class Dense(Weighted):
    """x (N, D) times w (D, output_size), plus b (1, output_size)."""

    def __init__(
        self,
        output_size: int | None,
        input_size: Any = None,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        # As in ReNom, a size of None is set as `_output_size` before the first call.
        self._output_size = None if output_size is None else checked_size(output_size)
        super().__init__(input_size, ignore_bias, initializer, weight_decay)

    def weight_initiallize(self, input_size: Shape) -> None:
        size = checked_size(self._output_size)
        self._make_parameters((input_size[0], size), (1, size))

    def _check_input(self, shape: Shape) -> None:
        if len(shape) != 2:
            cure = "Put rm.Flatten() before this layer." if len(shape) > 2 else _ADD_AN_AXIS
            raise ShapeError(f"x has shape {shape}, but must be (batch, features). {cure}")
        w = self.params.get("w")
        if w is not None and shape[1] != w.shape[0]:
            raise ShapeError(
                f"x has shape {shape}, read as (batch, features).\n"
                f"Axis 1 is {shape[1]} but must be {w.shape[0]}, because w has shape {w.shape}.\n"
                "The layer was sized by its first input, or by input_size."
            )

    def forward(self, x: Any) -> Node:
        return dot._apply(x, self.params.w, self.params.get("b"))


def checked_size(output_size: Any) -> int:
    return per_axis("output_size", output_size, 1)[0]


_ADD_AN_AXIS = "Try x[None] for one sample, or x[:, None] for one feature."


class Flatten(Function):
    """(N, ...) as (N, features), counted in C order."""

    def forward(self, x: Any) -> Node:
        return flatten(x)

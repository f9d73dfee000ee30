"""The penalties of Keras's layers, on their way to the loss of a model that is not Keras's."""

from typing import Any

from renom_like._mode import PerThread


class _Gathering(PerThread):
    # While a step calls its model: that model, and the penalties by the id of their source.
    into: tuple[Any, dict[int, Any]] | None = None


gathering = _Gathering()

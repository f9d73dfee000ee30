"""ONNX export. The onnx package, and the rules for the ops, are imported at first use."""

import os
from typing import Any

from renom_like import _extras
from renom_like._paths import local_path
from renom_like.models import Model

__all__ = ["export_onnx"]


def export_onnx(model: Model, example_input: Any, path: str | os.PathLike[str]) -> None:
    """Write what `model.predict` computes as an ONNX file, for batches of any size.

    `example_input` is as for `predict`: an array (samples, ...), or a list or a dict of them. Its
    types and its sizes after axis 0 are those of the file's inputs, and its values are not read.
    `ExportError` names what cannot be exported. An older file is never half replaced.
    """
    if not isinstance(model, Model):
        raise TypeError(
            f"export_onnx takes a Model first, not {type(model).__name__}. Put a lone layer in a "
            "Sequential."
        )
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The third argument is the file's path, not {type(path).__name__}.")
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError(f"export_onnx needs onnx. {_extras.advice('onnx')}") from error
    from renom_like.utility._onnx._export import export

    export(model, example_input, local_path(path))

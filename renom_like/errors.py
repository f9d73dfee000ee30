"""The exceptions and warnings that the library raises, beside Python's own."""

from collections.abc import Callable

__all__ = [
    "CaptureWarning",
    "CudaError",
    "CudaUnavailableError",
    "ExportError",
    "FileFormatError",
    "LabelError",
    "OutOfMemoryError",
    "ShapeError",
    "TraceError",
]


class ShapeError(ValueError):
    """An array has a shape that an op cannot take. Inside a model, it names the layer's path."""

    # Layers fill these in as the exception passes through them, so success costs nothing.
    _path: tuple[str, ...] = ()
    _kind = ""

    def __str__(self) -> str:
        path = ".".join(self._path)
        place = f"{path} ({self._kind})" if path else self._kind
        return f"{place}: {super().__str__()}" if place else super().__str__()


_IGNORING = "-1, or for a loss of keras's with ignore_class"
# What makes the error for a value and its place, by the code that a kernel notes beside the value.
# The codes lie above any number of classes.
_FIRST_CODE = 1 << 62
_BY_CODE: dict[int, Callable[[float, str], Exception]] = {}


def _coded(make: Callable[[float, str], Exception]) -> int:
    """A new code for an error."""
    code = _FIRST_CODE + len(_BY_CODE)
    _BY_CODE[code] = make
    return code


class LabelError(ValueError):
    """A class label or a binary target is out of range, or a label is not a whole number."""

    @classmethod
    def _of(cls, label: float, classes: int, place: str = "") -> "LabelError":
        whole = float(label).is_integer()
        if not whole:
            cure = "For soft targets, pass an array with the shape of the scores."
        elif label < 0:
            cure = f"Mark a label that should not count with {_IGNORING}."
        else:
            cure = (
                f"Number the classes from 0, or give the model {int(label) + 1} outputs. If it "
                f"should not count, mark it with {_IGNORING}."
            )
        return cls(
            f"The label {int(label) if whole else f'{label:g}'}{place} is not a class: the scores "
            f"have {classes} classes, so a label is a whole number from 0 to {classes - 1}. {cure}"
        )


class FileFormatError(ValueError):
    """A file is damaged, is not a saved model, or needs something that was not given."""


class TraceError(RuntimeError):
    """Code that is being traced needs values, where there are only shapes and types."""


class ExportError(RuntimeError):
    """A model cannot be written as ONNX. It names the op and the layer."""


class CaptureWarning(UserWarning):
    """A step on a GPU cannot be captured as a graph, and runs eagerly."""


class _CaptureError(RuntimeError):
    """A graph cannot hold some work. The text completes "The step runs eagerly, since it"."""


class CudaError(RuntimeError):
    """A CUDA library failed.

    `library` and `call` say where; `status` and `code` are the name and number of what it
    returned. They are None where they do not apply.
    """

    def __init__(
        self,
        message: str,
        library: str | None = None,
        call: str | None = None,
        status: str | None = None,
        code: int | None = None,
    ) -> None:
        super().__init__(message)
        self.library = library
        self.call = call
        self.status = status
        self.code = code


class CudaUnavailableError(CudaError):
    """CUDA cannot be used here: the driver, a GPU or a library is missing or does not fit."""


class _NoEngineError(CudaError):
    """cuDNN cannot do some work, though nothing is wrong with it."""


class OutOfMemoryError(CudaError, MemoryError):
    """The GPU has too little free memory. The process can go on with smaller arrays."""

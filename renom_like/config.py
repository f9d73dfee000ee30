"""Settings of the whole process. Assign to them, or change them for a block with `using`.

precision      the float type of new Nodes: float32, or float64 if RENOM_PRECISION=64 at import
use_cudnn      for ops that have a cuDNN route and one of our own: "auto" takes the faster, and
               ours where cuDNN cannot do the work; "always" and "never" leave no choice
deterministic  use only GPU algorithms that give the same bits at each run
allow_tf32     let tensor cores round float32 operands to 10 bits of mantissa
autotune       time cuDNN's engines for each new convolution, and keep the fastest on disk
"""

import contextlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like import _changes, _dtypes
from renom_like._mode import catch_up

__all__ = ["allow_tf32", "autotune", "deterministic", "precision", "use_cudnn", "using"]

precision: type = np.float64 if os.environ.get("RENOM_PRECISION") == "64" else np.float32
use_cudnn: str = "auto"
deterministic: bool = False
allow_tf32: bool = False
autotune: bool = False

_SETTINGS = ("precision", "use_cudnn", "deterministic", "allow_tf32", "autotune")


def _checked(name: str, value: Any) -> Any:
    if name not in _SETTINGS:
        raise AttributeError(f"There is no setting {name!r}; there are {', '.join(_SETTINGS)}.")
    if name == "precision":
        if value is None or _dtypes.named(value) not in _dtypes.FLOATS:
            raise ValueError(f"precision is float16, bfloat16, float32 or float64, not {value!r}.")
        return _dtypes.named(value).type
    if name == "use_cudnn":
        if not isinstance(value, str) or value not in ("auto", "always", "never"):
            raise ValueError(f'use_cudnn is "auto", "always" or "never", not {value!r}.')
        return value
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is True or False, not {value!r}.")
    return bool(value)


@contextlib.contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change settings within a block: `with rm.config.using(allow_tf32=True): ...`."""
    changed = {name: _checked(name, value) for name, value in settings.items()}
    before = {name: globals()[name] for name in changed}
    try:
        _put(changed)
        yield
    finally:
        _put(before)


def _put(settings: dict[str, Any]) -> None:
    if any(globals()[name] != value for name, value in settings.items()):
        catch_up("changes rm.config")
        globals().update(settings)
        _note_change()


def _note_change() -> None:
    _changes.note(sys.modules[__name__])
    _changes.note_edit(sys.modules[__name__])  # `precision` shows in a trace


class _CheckedModule(types.ModuleType):
    """Refuses misspelt names and bad values, which a plain module would accept and ignore."""

    def __setattr__(self, name: str, value: Any) -> None:
        catch_up("changes rm.config")
        super().__setattr__(name, value if name.startswith("__") else _checked(name, value))
        _note_change()


sys.modules[__name__].__class__ = _CheckedModule

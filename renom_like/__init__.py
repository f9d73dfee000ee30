"""A small deep-learning library: ReNom's ops and Keras's fit, on the CPU and on NVIDIA GPUs.

Nodes and their operators are imported at once, and each package above them when one of its names
is first used.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from renom_like import _renom_modules, config, core, cuda, errors
from renom_like._random import set_renom_seed as set_renom_seed
from renom_like.core import *  # noqa: F403
from renom_like.cuda import *  # noqa: F403
from renom_like.errors import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from renom_like import callbacks as callbacks
    from renom_like import distributed as distributed
    from renom_like import metrics as metrics
    from renom_like import schedules as schedules
    from renom_like import utility as utility
    from renom_like.layers import *  # noqa: F403
    from renom_like.models import *  # noqa: F403
    from renom_like.operation import *  # noqa: F403
    from renom_like.optimizer import *  # noqa: F403
    from renom_like.utility._onnx import *  # noqa: F403
    from renom_like.utility.distributor import *  # noqa: F403

__version__ = "0.1.0"

_sys.meta_path.append(_renom_modules.Finder())

# The packages whose names are ours too, from the lowest up.
_SOURCES = ("operation", "layers", "optimizer", "models", "utility.distributor", "utility._onnx")
_EXPORTED = ("callbacks", "config", "cuda", "distributed", "metrics", "schedules", "utility")
_MODULES = (*_EXPORTED, "core", "errors", "layers", "models", "operation", "optimizer")


def _module(name: str) -> _typing.Any:
    return _importlib.import_module(f"{__name__}.{name}")


def _public_names() -> list[str]:
    modules = core, cuda, errors, *map(_module, _SOURCES)
    names = {name for module in modules for name in module.__all__}
    return sorted({*names, *_EXPORTED, "precision", "set_renom_seed"})


def __getattr__(name: str) -> _typing.Any:
    if name == "precision":
        return config.precision
    if name == "__all__":
        return _public_names()
    if name in (*_MODULES, "cpu", "keras", "saving"):
        return _module(name)
    for module in map(_module, () if name.startswith("_") else _SOURCES):
        if name in module.__all__:
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_public_names(), *_MODULES, *globals()})

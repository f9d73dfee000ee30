"""Specifications of injected faults: NAME[=STATUS][@N | @N+]."""

import re
from dataclasses import dataclass
from pathlib import Path

# Faults that a stand-in asks about by name.
CONDITIONS = (
    "no-cudnn-engine",
    "no-cudnn-fusion",
    "no-cublaslt-algorithm",
    "dead-peer",
    "no-peer-access",
    "lost-peer-copies",
)

# A general failure in each library's own terms. The first prefix that fits decides.
DEFAULT_STATUS = {"cublas": 13, "cudnn": 5000, "curand": 201, "cu": 999, "nccl": 2, "nvrtc": 11}


@dataclass(frozen=True)
class Injection:
    name: str
    status: int
    first: int
    last: int

    def __str__(self) -> str:
        """As the driver reads it."""
        return f"{self.name} {self.status} {self.first} {self.last}"


def parse(specification: str, libraries: Path) -> Injection:
    match = re.fullmatch(r"([\w-]+)(?:=([1-9]\d*))?(?:@([1-9]\d*)(\+?))?", specification)
    if not match:
        raise ValueError(f"{specification!r} is not of the form NAME[=STATUS][@N | @N+]")
    name, status, nth, onwards = match.groups()
    if name == "out-of-memory":
        name, status = "cuMemAlloc", "2"
    if name not in CONDITIONS:
        name = _symbol(name, libraries)
    default = next((code for prefix, code in DEFAULT_STATUS.items() if name.startswith(prefix)), 1)
    last = int(nth) if nth and not onwards else 2**62
    return Injection(name, int(status or default), int(nth or 1), last)


def _symbol(name: str, libraries: Path) -> str:
    """The exported symbol. A misspelt name would otherwise inject nothing, silently."""
    contents = b"".join(path.read_bytes() for path in libraries.glob("lib*"))
    unsuffixed = name in ("cuCtxSynchronize", "cuCtxGetDevice", "cuEventElapsedTime")
    for symbol in [name] if unsuffixed else [f"{name}_v2", name]:
        if name.startswith(tuple(DEFAULT_STATUS)) and f"\0{symbol}\0".encode() in contents:
            return symbol
    faults = ", ".join(["out-of-memory", *CONDITIONS])
    raise ValueError(f"{name} is neither a simulated function nor one of {faults}")

"""Element types: which there are, how they combine, and which arrays count as numbers.

bfloat16 comes from ml_dtypes, which takes ten times as long to import as NumPy. Reading `BFLOAT16`
imports it, so no module does that at its own import, and checks use `is_bfloat16`.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

T = TypeVar("T")

FLOAT16 = np.dtype(np.float16)
BFLOAT16: np.dtype
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT32 = np.dtype(np.uint32)
BOOL = np.dtype(np.bool_)
_NUMPYS_FLOATS = frozenset({FLOAT16, FLOAT32, FLOAT64})


def _bfloat16() -> np.dtype:
    import ml_dtypes

    return globals().setdefault("BFLOAT16", np.dtype(ml_dtypes.bfloat16))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> np.dtype:
        if name != "BFLOAT16":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _bfloat16()


def is_bfloat16(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16" and dtype.isnative


def named(dtype: Any) -> np.dtype:
    """`np.dtype(dtype)`, which also knows the name "bfloat16"."""
    return _bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


class _Floats(Set[np.dtype]):
    """The four float types. Only going through them imports bfloat16."""

    _from_iterable = frozenset

    def __contains__(self, dtype: object) -> bool:
        return dtype in _NUMPYS_FLOATS or is_bfloat16(dtype)

    def __iter__(self) -> Iterator[np.dtype]:
        return iter((FLOAT16, _bfloat16(), FLOAT32, FLOAT64))

    def __len__(self) -> int:
        return 4


FLOATS = _Floats()


class ByType(dict[Any, T]):
    """A table by dtype, in which bfloat16's entry has the key "bfloat16"."""

    def __init__(self, entries: dict[Any, T]) -> None:
        super().__init__(entries)

    def __missing__(self, dtype: Any) -> T:
        if not is_bfloat16(dtype):
            raise KeyError(dtype)
        return self["bfloat16"]


class _ByName(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, np.generic) and is_bfloat16(value.dtype)


class Bfloat16Number(metaclass=_ByName):
    """Stands for bfloat16's scalar type in `isinstance`."""


def is_exact(dtype: np.dtype) -> bool:
    """Whether the type is an integer or bool."""
    return dtype.kind in "biu"


def supported(dtype: Any) -> np.dtype:
    """`dtype` in the machine's byte order, if both devices can store it."""
    dtype = named(dtype)
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype not in FLOATS and not is_exact(dtype):
        raise TypeError(f"Arrays hold floats, integers or bools; {dtype} is not supported.")
    return dtype


def computed_in(dtype: np.dtype) -> np.dtype:
    """The type of the arithmetic on values stored as `dtype`: float32 for the 16-bit floats."""
    return FLOAT32 if dtype.itemsize == 2 and dtype in FLOATS else dtype


def largest(dtype: np.dtype) -> np.float64:
    """The largest finite value of a float type."""
    return np.float64(255 * 2.0**120 if is_bfloat16(dtype) else np.finfo(dtype).max)


def common_float(dtypes: Iterable[np.dtype], default: Any) -> np.dtype:
    """The float type that holds every float type given, or `default` if there is none."""
    floats = {each for each in dtypes if each in _NUMPYS_FLOATS or is_bfloat16(each)}
    if len(floats) == 1:
        return floats.pop()
    if not floats:
        return np.dtype(default)
    return FLOAT64 if FLOAT64 in floats else FLOAT32


def holds(exact: np.dtype, number: Any) -> bool:
    """Whether a number is a value of that integer or bool type."""
    if exact == BOOL or not isinstance(number, int | np.integer):
        return isinstance(number, bool)
    return np.iinfo(exact).min <= int(number) <= np.iinfo(exact).max


def is_long(value: Any) -> bool:
    """Whether it is a whole number with more digits than float64 has."""
    return isinstance(value, int | np.integer) and abs(int(value)) > 2**53


def common_integer(values: Sequence[Any]) -> np.dtype | None:
    """The integer or bool type that holds these arrays and numbers; None if it takes a float.

    A number has no say if it fits the arrays' type, and otherwise widens it to 32 or 64 bits.
    """
    numbers = [each for each in values if isinstance(each, int | float | np.number)]
    dtypes = [each.dtype for each in values if not isinstance(each, int | float | np.number)]
    if not all(map(is_exact, dtypes)):
        return None
    for least in (BOOL, INT32, INT64):
        dtype = np.result_type(least, *dtypes)
        if is_exact(dtype) and all(holds(dtype, each) for each in numbers):
            return dtype
    return None


def summed_in(exact: np.dtype) -> np.dtype:
    """The type of a sum or a product of many integers or bools: 32 bits at least, as in Keras."""
    return np.result_type(exact, UINT32 if exact.kind == "u" else INT32)


def _has_masked(value: Any) -> bool:
    """Whether it is a masked array that hides a value, or a list of rows with one among them."""
    rows = value if isinstance(value, list | tuple) else (value,)
    if np.ma.MaskedArray not in set(map(type, rows)) and not isinstance(value, np.ma.MaskedArray):
        return False
    return any(np.ma.is_masked(each) for each in rows if isinstance(each, np.ma.MaskedArray))


def as_numbers(value: Any, name: str = "An array") -> np.ndarray:
    """`value` as an ndarray of real numbers, without a copy where it is one already."""
    if type(value) is not np.ndarray and "numpy.ma" in sys.modules and _has_masked(value):
        raise ValueError(
            f"{name} is a masked array, whose masked values would count like any others. Use its "
            ".filled(0), and leave targets out with sample_weight=~np.ma.getmaskarray(y)."
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if array.dtype.kind in "biuf" or is_bfloat16(array.dtype):
        return array
    # Data frames with columns of several types arrive as objects.
    if array.dtype == object:
        numbers = int | float | np.number | np.bool_
        strays = (pair for pair in np.ndenumerate(array) if not isinstance(pair[1], numbers))
        place, stray = next(strays, (None, None))
        if place is None:
            return array.astype(FLOAT64)
        found = (
            f"the text {stray[:40]!r}" if isinstance(stray, str) else f"a {type(stray).__name__}"
        )
        found += f" at {list(place)}" if place else ""
    else:
        found = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
    raise TypeError(f"{name} must hold real numbers, but it holds {found}. Encode it as numbers.")

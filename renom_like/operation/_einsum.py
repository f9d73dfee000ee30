"""Einstein's sums, as transpositions, sums and stacked matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from renom_like import _dtypes, config
from renom_like.core._node import Node
from renom_like.core._product import matmul
from renom_like.errors import ShapeError
from renom_like.operation._numeric import cast
from renom_like.operation._reductions import sum

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def einsum(subscripts: str, operands: Sequence[Node]) -> Node:
    """As NumPy's, but no operand names one axis twice. Operands are taken from the left."""
    terms, result = _parsed(subscripts, operands)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            if size != 1 and sizes.setdefault(letter, size) != size:
                raise ShapeError(
                    f"The shapes {[each.shape for each in operands]} do not fit {subscripts!r}: "
                    f"one axis has the sizes {sizes[letter]} and {size}."
                )
    # Integers are summed in the result's type, not each operand in its own.
    if (common := _dtypes.common_integer(operands)) is None:
        common = _dtypes.common_float((each.dtype for each in operands), config.precision)
    operands = [cast(each, common) if _dtypes.is_exact(each.dtype) else each for each in operands]
    # An axis of size 1 that broadcasts is as good as absent.
    pairs = []
    for term, operand in zip(terms, operands, strict=True):
        kept = [(k, n) for k, n in zip(term, operand.shape, strict=True) if n == sizes.get(k, 1)]
        pairs.append(("".join(k for k, _ in kept), _shaped(operand, [n for _, n in kept])))
    term, x = pairs.pop(0)
    while pairs:
        other = pairs.pop(0)
        term, x = _product(term, x, *other, result + "".join(later for later, _ in pairs))
    return _ordered(*_summed(term, x, result), result)


def _parsed(subscripts: str, operands: Sequence[Node]) -> tuple[list[str], str]:
    """The letters of each operand and of the result. Digits take the place of an ellipsis."""
    left, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise ValueError(f"{subscripts!r} are not the subscripts of {len(operands)} operands.")
    widest = ""
    for at, operand in enumerate(operands):
        hidden = "9876543210"[10 - max(operand.ndim - len(terms[at].replace("...", "")), 0) :]
        terms[at], widest = terms[at].replace("...", hidden), max(widest, hidden, key=len)
        if len(terms[at]) != operand.ndim:
            raise ShapeError(f"Operand {at} has shape {operand.shape}, unlike {subscripts!r}.")
        if len(set(terms[at])) != len(terms[at]):
            raise NotImplementedError(f"einsum does not support diagonals, as in {subscripts!r}.")
    if not arrow:
        result = "..." + "".join(sorted(k for k in left if k.isalpha() and left.count(k) == 1))
    result = result.replace("...", widest)
    if len(set(result)) != len(result) or not set(result) <= set("".join(terms)):
        raise ValueError(f"The result of {subscripts!r} repeats a letter, or has one of its own.")
    return terms, result


def _shaped(x: Node, shape: Sequence[int]) -> Node:
    return x if x.shape == tuple(shape) else x.reshape(tuple(shape))


def _ordered(term: str, x: Node, wanted: str) -> Node:
    return x if term == wanted else x.transpose([term.index(letter) for letter in wanted])


def _summed(term: str, x: Node, needed: str) -> tuple[str, Node]:
    axes = tuple(axis for axis, letter in enumerate(term) if letter not in needed)
    return "".join(k for k in term if k in needed), _total(x, axes) if axes else x


def _total(x: Node, axes: tuple[int, ...]) -> Node:
    return cast(sum(x, axes), x.dtype) if _dtypes.is_exact(x.dtype) else sum(x, axes)


def _product(first: str, a: Node, second: str, b: Node, needed: str) -> tuple[str, Node]:
    (first, a), (second, b) = _summed(first, a, second + needed), _summed(second, b, first + needed)
    sizes = dict(zip(first + second, a.shape + b.shape, strict=True))
    batch = "".join(k for k in first if k in second and k in needed)
    inner = "".join(k for k in first if k in second and k not in needed)
    rows = "".join(k for k in first if k not in second)
    columns = "".join(k for k in second if k not in first)

    def matrices(term: str, x: Node, *groups: str) -> Node:
        shape = [sizes[k] for k in batch] + [math.prod(sizes[k] for k in each) for each in groups]
        return _shaped(_ordered(term, x, batch + "".join(groups)), shape)

    y = matmul(matrices(first, a, rows, inner), matrices(second, b, inner, columns))
    return batch + rows + columns, _shaped(y, [sizes[k] for k in batch + rows + columns])

"""Formulas as programs: each operation, the walk over any arrays, and what is left to NumPy."""

import itertools

import numpy as np
import pytest

from renom_like import cpu
from renom_like.cpu import _native

from .support import LAYOUTS, assert_same, channels_last, is_channels_last

ROUNDED = ["exp", "expm1", "log", "log1p", "tanh"]
EXACT = [name for name in _native.OPERATIONS if name not in [*ROUNDED, "where"]]


def run(function, *arguments, dtype=None, out=()):
    return cpu.compiled(function, len(arguments))(arguments, dtype, out)


def edges(dtype):
    limits = np.finfo(dtype)
    tiny = [limits.smallest_subnormal, limits.smallest_normal / 3, limits.smallest_normal]
    values = np.array([0, 0.5, 1, 2, np.inf, np.nan, limits.max, limits.eps / 3, *tiny], dtype)
    return np.concatenate([values, -values])


def mixed(a, b, c):
    return np.where(a > 0, a * b - 2, c) + b / 4


@pytest.mark.parametrize("name", EXACT)
def test_exact_operations_on_every_pair_of_edge_values(name, dtype):
    function, values = getattr(np, name), edges(dtype)
    operands = (values, values[:, None])[: function.nin]
    with np.errstate(all="ignore"):
        expected = getattr(np, name.replace("bitwise", "logical"))(*operands).astype(dtype)
    assert_same(run(function, *operands), expected)


@pytest.mark.parametrize("name", ROUNDED)
def test_functions_are_good_to_a_few_roundings_everywhere(name, dtype):
    limits = np.finfo(dtype)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 10_001)
    ends = np.log(limits.max) * np.linspace(0.9, 1.3, 5001)
    x = np.concatenate([2**exponents, np.linspace(0, 3, 10_001), np.linspace(3, 90, 5001), ends])
    x = np.concatenate([x, -x, edges(dtype)]).astype(dtype)
    function = getattr(np, name)
    found = run(function, x)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(found, expected, 2.5 * limits.eps, limits.smallest_subnormal)
    assert_same(np.signbit(found[x == 0]), np.signbit(expected[x == 0]))


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(67,), (), (1,)],
        [(0, 3), (3,), (1, 1)],
        [(5, 1), (1, 7), (3, 1, 1)],
        [(3, 32, 9, 9), (1, 32, 1, 1), (3, 32, 1, 1)],
        [(9, 300), (9, 1), (300,)],
        [(7, 256), (256,), (7, 256)],
        [(7, 9001), (7, 9001), (9001,)],
        [(2, 3, 1, 2, 2, 3), (3, 4, 1, 2, 1), (2, 1, 1, 2, 1, 3)],
    ],
)
def test_broadcasting_in_any_layout(shapes, normal):
    arrays = [normal(*shape) for shape in shapes]
    arrays[0].flat[1::9], arrays[1].flat[2::11] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.asarray(mixed(*arrays))
    layouts = [each for each in LAYOUTS if each.__name__ != "unaligned"]
    for first, rest in itertools.product(layouts, layouts[:3]):
        operands = first(arrays[0]), *map(rest, arrays[1:])
        assert_same(run(mixed, *operands), expected)
        out = first(np.zeros_like(expected))
        if out.flags.writeable and isinstance(out, np.ndarray):
            assert run(mixed, *operands, out=(out,)) is out
            assert_same(out, expected)


def test_the_result_lies_like_the_largest_operand(normal):
    x = channels_last(normal(2, 3, 4, 5))
    for other in normal(1, 3, 4, 5), normal(2, 3, 1, 1), 2.0:
        assert is_channels_last(run(np.add, other, x))
    assert run(np.add, normal(2, 3, 4, 5), x).flags.c_contiguous


def test_numbers_bools_and_other_types_are_converted(normal, dtype):
    x = normal(40, 21)
    others = [x > 0, (x > 0)[:, :1], (x > 0).T.copy().T, (x * 9).astype(np.int8), x.astype("f2")]
    for other in [*others, 3, 0.1, np.float64(0.1)]:
        assert_same(run(np.multiply, x, other), x * np.asarray(other, dtype))


@pytest.mark.parametrize("count", [5, 1024, 50_001])
def test_results_may_replace_the_operands(count, normal):
    a, b, c, d = normal(4, count)
    expected = [b.copy(), a + b, a + b, np.full_like(a, 2)]
    run(lambda a, b: (b, a + b, a + b, 2), a, b, out=(a, b, c, d))
    assert_same(np.array([a, b, c, d]), np.array(expected))
    run(lambda a, b: (a - b) * a, a, b, out=(a,))
    assert_same(a, (expected[0] - b) * expected[0])


@pytest.mark.parametrize("start", range(9))
def test_an_empty_result_overlaps_nothing_wherever_it_lies(start, dtype):
    memory = np.ones(9, dtype)
    out = np.ndarray((0, 3), dtype, memory, start * memory.itemsize)
    assert run(np.add, np.ones((0, 3), dtype), memory[3:6], out=(out,)) is out
    assert (memory == 1).all()


def test_what_a_program_cannot_do_is_declined():
    x = np.ones((4, 4), np.float32)
    assert cpu.compiled(lambda x: x**3, 1) is None
    assert cpu.compiled(lambda x: x if x > 0 else -x, 1) is None
    for operands in [(x, [1]), (x, x[:3]), (x.astype("f2"), 1.0), (x, np.ones((1,) * 9, "f4"))]:
        assert run(np.add, *operands) is None
    assert run(np.add, x, LAYOUTS[5](x)) is None
    assert run(np.add, x, x, dtype=np.dtype(bool)) is None
    for out in [x.T, x[0], x.astype(float), np.broadcast_to(np.float32(0), x.shape)]:
        assert run(np.add, x, 1.0, out=(out,)) is None
    assert (x == 1).all()

"""Integers and bools: Keras's result types, and NumPy's values to the last digit."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import renom_like as rm
from renom_like.keras import ops
from tests.export.support import Of

# The types below are those of Keras 3.16 on JAX. It has no 64-bit integers, and narrows them.
TYPES = ["bool", "uint8", "int8", "int16", "uint32", "int32", "float16", "bfloat16", "float32"]
FLOATS = TYPES[6:]
FOR_EACH_TYPE = {
    "abs max min flip tril zeros_like": TYPES,
    "square cumsum cumprod relu hard_tanh negative sign": ["int32", *TYPES[1:]],
    "sum prod": ["int32", "uint32", "int32", "int32", "uint32", "int32", *FLOATS],
    "argmax argmin": ["int32"] * 9,
    "all any isnan isinf isfinite logical_not": ["bool"] * 9,
    "mean var std norm normalize logsumexp floor ceil sqrt rsqrt reciprocal exp expm1 log log1p "
    "log2 log10 sin cos tan tanh sigmoid softmax log_softmax softplus softsign elu celu selu gelu "
    "relu6 leaky_relu hard_sigmoid hard_silu hard_shrink soft_shrink tanh_shrink": [
        *["float32"] * 6,
        *FLOATS,
    ],
}
COMMON = [
    ("bool", "uint8", "uint8"),
    ("uint8", "int8", "int16"),
    ("int16", "int32", "int32"),
    ("uint32", "int32", "int64"),
    ("int32", "int64", "int64"),
    ("int32", "float16", "float16"),
    ("bool", "bfloat16", "bfloat16"),
    ("float16", "bfloat16", "float32"),
    ("bool", 2, "int32"),
    ("uint8", 2, "uint8"),
    ("int8", True, "int8"),
    ("int32", 2.5, "float32"),
    ("float16", 2.5, "float16"),
    # Keras wraps these numbers around, or refuses them.
    ("uint8", 300, "int32"),
    ("int32", 2**40, "int64"),
]
OPERATORS = [getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")]


def tensor(kind):
    return ops.cast([[1, 2], [3, 1]], kind) if isinstance(kind, str) else kind


def same(actual, wanted):
    assert_array_equal(np.asarray(actual), wanted, strict=True)


def test_the_types_of_functions_of_one_array():
    for names, wanted in FOR_EACH_TYPE.items():
        for name in names.split():
            assert [getattr(ops, name)(tensor(each)).dtype.name for each in TYPES] == wanted, name


@pytest.mark.parametrize(("first", "second", "wanted"), COMMON)
def test_the_common_type(first, second, wanted):
    named = ["add", "subtract", "multiply", "power", "mod", "floor_divide", "maximum", "minimum"]
    functions = [*OPERATORS, operator.pow, *(getattr(ops, name) for name in named)]
    functions.append(lambda a, b: ops.where([True, False], a, b))
    if isinstance(second, str):
        functions += [operator.matmul, ops.dot, ops.outer, lambda *both: ops.concatenate(both)]
    for a, b in itertools.permutations(map(tensor, (first, second))):
        assert {function(a, b).dtype.name for function in functions} == {wanted}
        quotients = {function(a, b).dtype.name for function in (ops.divide, ops.divide_no_nan)}
        assert quotients == {wanted if wanted in FLOATS else "float32"}


def extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = [low, low + 1, -7, -1, 0, 1, 2, 7, high // 3, high - 1, high]
    return np.unique(np.array([each for each in values if each >= low], dtype))


@pytest.mark.parametrize(
    "dtype", ["int64", *(pytest.param(n, marks=pytest.mark.full) for n in ("int32", "uint8"))]
)
@np.errstate(all="ignore")
def test_every_digit_is_numpys(device, dtype):
    a = extremes(dtype)
    b = a[:, None]
    x, y = rm.Node(a, dtype), rm.Node(b, dtype)
    for function in (*OPERATORS, operator.lt, operator.eq):
        same(function(x, y), function(a, b))
    same(x - int(a[-2]), a - a[-2])
    same(x == int(a[-2]), a == a[-2])
    same(x ** (y % 8), a ** (b % 8))
    same(x @ y, a @ b)
    same(ops.where(x > y, x, y), np.maximum(a, b))
    for name in ("minimum", "maximum"):
        same(getattr(ops, name)(x, y), getattr(np, name)(a, b))
    for name in ("negative", "abs", "sign", "square"):
        same(getattr(ops, name)(x), getattr(np, name)(a))
    same(ops.sum(x), a.sum(dtype=ops.sum(x).dtype))
    assert (ops.argmax(x), ops.argmin(x[::-1])) == (len(a) - 1, len(a) - 1)


@pytest.mark.parametrize("capture", [False, True])
def test_integer_batches_keep_their_digits_in_a_step(device, capture):
    model = Of(lambda x: [x[:, 1] - x[:, 0], x[:, 1] // 60 % 60 + 1])
    model.compile(rm.Sgd(), "mse", capture=capture)
    for dtype, start in ((np.int32, 1_700_000_000), (np.int64, 1_700_000_000_000_000_000)):
        x = (start + np.array([[0, 61], [1, 3600]] * 4)).astype(dtype)
        gaps, minutes = model.predict(x, batch_size=2, verbose=0)
        same(gaps, np.array([61, 3599] * 4, dtype))
        same(minutes, x[:, 1] // 60 % 60 + 1)


def test_bools(device):
    a, b = np.array([True, False]), np.array([[True], [False]])
    x = rm.Node(a, bool)
    same(x + b, a | b)
    same(x * b, a & b)
    same(1 - x, np.int32([0, 1]))
    same(rm.sum(x + b), np.int32(3))


def test_plain_arrays_alone_count_as_floats():
    pixels = np.uint8([[200, 100]])
    same(rm.square(pixels), np.float32([[40_000, 10_000]]))
    same(rm.sum(pixels), np.float32(300))
    same(rm.dot(pixels, pixels.T), np.float32([[50_000]]))
    chosen = Of(lambda x: rm.where(x > 0, pixels, pixels // 2) - 150)
    same(chosen.predict(np.array([[1.0, 0.0]]), verbose=0), np.float32([[50, -100]]))


def test_negative_powers(device):
    x = ops.array([1, 2, -1])
    same(x**-1, np.float32([1, 0.5, -1]))
    same(2 ** ops.array([0, 3]), np.int32([1, 8]))
    same(2.0**-x, np.float32([0.5, 0.25, 2]))
    with pytest.raises(ValueError, match=r"exponent -1.* is negative.*2\.0 \*\* ids"):
        (2**x).as_ndarray()


def test_long_numbers_reach_tensors_whole():
    long = 2**60 + 1
    same(ops.array(long), np.int64(long))
    same(ops.full((1,), long, "int64"), np.int64([long]))
    same(ops.arange(long, long + 2), np.int64([long, long + 1]))
    same(ops.arange(2**31 - 1, 2**31 + 1), np.int64([2**31 - 1, 2**31]))
    same(ops.pad(ops.array([long]), (1, 0), constant_values=long), np.int64([long, long]))
    same(ops.round(ops.array([long + 4, 25, -35]), -1), np.int64([long + 3, 20, -40]))
    same(ops.linspace(-1, 1, 4, dtype="int32"), np.linspace(-1, 1, 4, dtype="int32"))


@pytest.mark.parametrize("dtype", ["uint8", "int32", pytest.param("int64", marks=pytest.mark.full)])
def test_a_cast_stops_at_the_ends_of_the_type(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = ops.array([-1e30, -0.9, np.nan, 1.7, 1e30, np.inf])
    same(ops.cast(x, dtype), np.array([low, 0, 0, 1, high, high], dtype))


def test_a_number_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError, match="-1 does not fit in uint8"):
        ops.full((2,), -1, "uint8")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_float_equals_the_number_that_it_was_made_from(dtype):
    x = ops.cast([2.0, 0.1, -9999.0], dtype)
    for at, number in enumerate([2.0, 0.1, -9999]):
        same(x == number, np.arange(3) == at)


def test_quotients_and_remainders_of_gpuvalues(gpu):
    for a in (np.int32([-7, 7, 0]), np.float32([-7.5, 1e8, 0])):
        same(rm.GPUValue(a) // 2, a // 2)
        same(rm.GPUValue(a) % -7, a % -7)

"""Each expression is evaluated on GPUValues and on ndarrays, and must give the same."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import renom_like as rm
from tests.ops.case import normal, positive
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("gpu")

ARRAYS = {
    "a": normal(3, 4).astype(np.float32),
    "p": positive(3, 4).astype(np.float32),
    "row": positive(4).astype(np.float32),
    "stack": normal(2, 4, 3).astype(np.float32),
    "n": np.array([[2, -1, 2, 0]] * 2) + np.array([[0], [2**60]]),
    "i": np.array([2, -1, 0, 0]),
    "u": np.array([0, 200, 255], np.uint8),
}
HOST = {"host": positive(3, 4, seed=1).astype(np.float32), "np": np}
EXPRESSIONS = [
    *(f"p {symbol} row" for symbol in ["+", "-", "*", "/", "**", "<", "<=", ">", ">=", "==", "!="]),
    *["2 - a", "2 / p", "2**a", "host - a", "a * host", "host < a", "np.float32(2) * a"],
    *["-a", "+a", "abs(a)", "abs(n)", "-u", "n + 1", "u * u", "n * i"],
    *["n == 2**60 + 2", "u > -1", "u < 300", "i < 0.5", "u[:, None] > i"],
    *["(a > 0) & (row > 1)", "(a > 0) | (row > 1)", "(a > 0) ^ True", "~(a > 0)"],
    *["a @ a.T", "a @ row", "row @ row", "a @ stack", "stack @ a", "host @ stack", "a.dot(p.T)"],
    *["a.T", "row.T", "stack.transpose(2, 0, 1)", "a.T.reshape(2, -1)"],
    *["a.sum()", "a.T.sum(0, keepdims=True)", "n.sum(0)", "(a > 0).sum()", "np.sum(a, 1)"],
    *["stack.mean((0, 2))", "np.mean(a)", "a.max(1)", "stack.min((0, 1), keepdims=True)"],
    *["n.max(1)", "u.min()", "a.T.argmax()", "a.argmin(0)", "n.argmax(1)", "np.argmax(a, 1)"],
    *["a[1]", "a[-1, 2]", "a[::-2, None, 1:]", "a[:, i]", "a[i, i]", "a[[0, 0]]", "n[:, i]"],
    *["stack[0, :, i]", "a[a > 0]", "a[:, row > 1]", "(a > 0)[i]", "a[2:2]", "list(a)[2]"],
]
STATEMENTS = [
    *(f"p {symbol}= row" for symbol in ["+", "-", "*", "/", "**"]),
    *["a += 1", "a -= host", "a += a", "n += i", "t = a.T; t *= 2", "s = a.reshape(-1); s += 1"],
    *["t = a.reshape(4, 3).T; a -= t", "a[0] = 7", "a[:, ::-1] = a", "a[1:] += row", "a[i] = row"],
    *["a[i, i] = row", "a[[0, 1], 1:] = [[1], [2]]", "a[a > 0] = 0", "a[p[:, 0] > 0.7] = row[0]"],
    *["a[a > 0] = p[a > 0]", "a[i[1:]] = a", "n[0, 0] = 2**60 + 1", "i[i] = i", "i[:2] = 1.9"],
    *["a[...] = i", "a[True] = 3", "u[u > 0] = 7"],
]


def both(code, run):
    spaces = [
        {name: convert(array) for name, array in ARRAYS.items()} | HOST
        for convert in (rm.GPUValue, np.copy)
    ]
    results = [run(code, space) for space in spaces]
    for name in ARRAYS:
        assert_same(spaces[0][name], spaces[1][name])
    return results


def assert_same(actual, expected):
    assert isinstance(actual, rm.GPUValue)
    assert actual.dtype == expected.dtype
    check = assert_close if expected.dtype.kind == "f" else assert_array_equal
    assert actual.shape == expected.shape
    check(actual.new_array(), expected)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions(expression):
    assert_same(*both(expression, eval))


@pytest.mark.parametrize("statement", STATEMENTS)
def test_statements(statement):
    both(statement, exec)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("i << 1", TypeError, "<< is not supported"),
        ("i & i", TypeError, "only bools"),
        ("~a", TypeError, "only bools"),
        ("-(a > 0)", TypeError, "Use ~"),
        ("(a > 0) - (a > 0)", TypeError, "cannot be subtracted"),
        ("i += 0.5", TypeError, "in place"),
        ("row += a", rm.ShapeError, "do not fit"),
        ("a + i[:2]", rm.ShapeError, "do not broadcast"),
        ("a @ a", rm.ShapeError, "4 columns"),
        ("a.dot(stack)", rm.ShapeError, "two 2-D arrays"),
        ("a[:0].max(0)", rm.ShapeError, "is empty along"),
        ("a.mean(dtype=int)", TypeError, "A mean is a float"),
        ("a.sum(0, out=host)", TypeError, "out must be a GPUValue"),
        ("a[3]", IndexError, "out of bounds"),
        ("a[row]", IndexError, "holds float32"),
        ("a[0] = a", rm.ShapeError, "do not broadcast"),
        ("u[0] = 256", OverflowError, "256"),
        ("a.split(2)", rm.ShapeError, "2 equal parts"),
        ("row._broadcast_to((2, 4))[0] = 1", ValueError, "broadcast GPUValue"),
    ],
)
def test_refusals(statement, error, words):
    with pytest.raises(error, match=words):
        both(statement, exec)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [
        (np.float32, 1e-6),
        (np.float16, 1e-3),
        pytest.param(np.float64, 1e-14, marks=pytest.mark.full),
        pytest.param(bfloat16, 8e-3, marks=pytest.mark.full),
    ],
)
def test_functions(dtype, tolerance):
    x = positive(3, 4)
    references = {name: getattr(np, name) for name in ["exp", "log", "sqrt", "square", "tanh"]}
    for name, reference in (references | {"sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2}).items():
        y = getattr(rm.GPUValue(x, dtype=dtype), name)()
        assert y.dtype == dtype
        assert_close(y, reference(x), tolerance)


def test_sigmoid_saturates():
    assert_array_equal(rm.GPUValue([-200.0, 0, 200]).sigmoid().new_array(), [0, 0.5, 1])


def test_items_and_pieces_are_copies():
    values = ARRAYS["a"]
    a = rm.GPUValue(values)
    pieces = [a[1], *a.split([1]), *a.hsplit(2), *a[0].hsplit([3])]
    expected = [
        values[1],
        *np.split(values, [1]),
        *np.hsplit(values, 2),
        *np.hsplit(values[0], [3]),
    ]
    a[...] = 0
    for piece, wanted in zip(pieces, expected, strict=True):
        assert_same(piece, wanted)


def test_a_reduction_can_store_its_result():
    out = rm.GPUValue(shape=4)
    assert rm.GPUValue(ARRAYS["a"]).max(0, out=out) is out
    assert_same(out, ARRAYS["a"].max(0))


def test_nodes_serve_as_indices_and_values_and_win_in_arithmetic():
    a = rm.GPUValue(np.zeros(3))
    a[rm.Node(rm.GPUValue([2]), np.int64)] = rm.Node(np.array([5]))
    a[rm.Node(np.array([0]), np.int64)] = rm.Node(rm.GPUValue([4.0]))
    assert_array_equal(a.new_array(), [4, 0, 5])
    assert all(isinstance(y, rm.Node) for y in (a + rm.Node(1), a < rm.Node(1), a @ rm.Node(a)))
    assert int(a[2]) == 5


def test_ptr_shares_memory_and_a_gpuvalue_as_ptr_is_kept_alive():
    owner = rm.GPUValue(np.arange(6))
    tail = rm.GPUValue(None, (2,), owner._ptr + 4 * owner.itemsize, np.int64)
    head = rm.GPUValue([[7, 8], [9, 10]], ptr=owner)
    tail += 10
    assert_array_equal(owner.new_array(), [7, 8, 9, 10, 14, 15])
    del owner, tail
    assert_array_equal(head.new_array(), [[7, 8], [9, 10]])


def test_an_overlap_is_seen_through_a_bare_address():
    owner = rm.GPUValue(np.arange(600.0))
    later, earlier = (rm.GPUValue(shape=599, ptr=owner._ptr + start) for start in (4, 0))
    later += earlier
    assert_array_equal(owner.new_array()[1:], np.arange(1, 1199, 2))


def test_a_bad_ptr_is_refused():
    owner = rm.GPUValue(shape=(2, 3))
    for ptr, shape, error, words in [
        (owner, 7, ValueError, "28 bytes"),
        (owner.T, 6, ValueError, "C order"),
        (0, 1, ValueError, "address 0x0"),
        (owner._ptr + 1, 1, ValueError, "cannot start"),
        (np.float32, 1, TypeError, "a GPUValue or an address"),
    ]:
        with pytest.raises(error, match=words):
            rm.GPUValue(None, shape, ptr)


def test_indices_must_be_on_the_same_gpu_and_values_may_be_on_another(two_gpus):
    a = rm.GPUValue(np.zeros(2))
    with rm.use_device(1):
        other = rm.GPUValue([1, 0])
    with pytest.raises(ValueError, match="GPU 0 and another on GPU 1"):
        a[other]
    a[::-1] = other
    assert_array_equal(a.new_array(), [0, 1])

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from renom_like import cpu
from renom_like._window import Window
from renom_like.cpu import _images

from . import reference
from .support import (
    LAYOUTS,
    assert_close,
    assert_same,
    epilogues,
    exact,
    filters_last,
    finished,
    is_channels_last,
    window_of,
)


class Case(NamedTuple):
    x_shape: tuple
    filters: int
    window: Window
    groups: int = 1
    flip: bool = True

    def arrays(self, normal):
        """x, w, b and dy."""
        images, channels, *size = self.x_shape
        w = normal(self.filters, channels // self.groups, *self.window.size)
        dy = normal(images, self.filters, *self.window.output_size(size))
        return normal(*self.x_shape), w, normal(self.filters), dy

    def run(self, kernels, x, w, b, dy):
        """y, dx and dw."""
        rest = self.window, self.groups, self.flip
        return (
            kernels.convolution(x, w, b, *rest),
            kernels.convolution_backward_data(dy, w, x.shape, *rest),
            kernels.convolution_backward_filter(x, dy, w.shape, *rest),
        )

    def compare(self, arrays):
        expected = exact(self.run, reference, *arrays)
        for found, wanted in zip(self.run(cpu, *arrays), expected, strict=True):
            assert_close(found, wanted, arrays[0].dtype)
            assert is_channels_last(found)


# Those with patches in their names are large enough for Winograd's method.
CASES = {
    "one channel": Case((13, 1, 28, 28), 32, window_of((3, 3))),
    "colour stem": Case((2, 3, 23, 21), 19, window_of((7, 7), 2, 3)),
    "ragged channels": Case((7, 37, 7, 9), 35, window_of((3, 2), 1, 1), flip=False),
    "strided": Case((3, 16, 12, 11), 32, window_of((3, 3), 2, 1)),
    "pointwise": Case((5, 40, 9, 9), 24, window_of((1, 1))),
    "inputs skipped": Case((2, 9, 9, 10), 17, window_of((1, 1), 3)),
    "one filter": Case((2, 35, 8, 7), 1, window_of((3, 3), 1, 1)),
    "large filter": Case((1, 150, 4, 4), 130, window_of((3, 3), 1, 1)),
    "grouped": Case((3, 15, 8, 8), 51, window_of((2, 3), 1, 1), groups=3),
    "depthwise": Case((9, 37, 15, 14), 37, window_of((3, 3), (1, 2), 1), groups=37),
    "depth multiplier": Case((2, 5, 6, 6), 10, window_of((3, 3)), groups=5),
    "long line": Case((1, 4, 3001), 9, window_of((5,), 2, 4, 1, dilation=3)),
    "wide image": Case((1, 2, 3, 1000), 5, window_of((2, 2))),
    "volume": Case((2, 5, 6, 7, 8), 18, window_of((2, 3, 3), (1, 2, 1), (1, 0, 2))),
    "windows all in padding": Case((2, 3, 2, 2), 4, window_of((2, 2), 1, 4)),
    "patches": Case((12, 32, 13, 13), 64, window_of((3, 3))),
    "ragged patches": Case((3, 19, 11, 14), 37, window_of((3, 3), 1, 1), flip=False),
    "patches in padding": Case((2, 33, 10, 9), 16, window_of((3, 3), 1, (6, 0), (0, 7))),
    "patches of a volume": Case((3, 16, 1, 14, 14), 16, window_of((1, 3, 3))),
    "padded depth": Case((3, 16, 1, 14, 14), 16, window_of((1, 3, 3), (2, 1, 1), (1, 0, 0), 0)),
    "patches of a large filter": Case((1, 131, 7, 7), 163, window_of((3, 3), 1, 1)),
    "blocks of patches": Case((8, 130, 9, 9), 145, window_of((3, 3), 1, 1), flip=False),
    "shares of patches": Case((9, 17, 30, 31), 18, window_of((3, 3), 1, 1)),
    "pointwise shares": Case((3, 7, 53, 55), 9, window_of((1, 1))),
    "pointwise pixel": Case((1, 140, 1, 1), 130, window_of((1, 1))),
    "cropped pointwise": Case((2, 5, 4, 4), 6, window_of((1, 1), 1, 0, 1)),
    "wide depthwise": Case((2, 83, 40, 9), 83, window_of((5, 5), 1, 2), groups=83),
    "sliding": Case((2, 37, 6, 16), 37, window_of((3, 3), 1, 1), groups=37),
    "sliding by two": Case((2, 19, 9, 30), 19, window_of((2, 3), 2, 1), groups=19, flip=False),
    "sliding volume": Case((2, 5, 3, 9, 8), 5, window_of((2, 2, 5), (1, 3, 1), 2), groups=5),
    "few filters": Case((3, 35, 9, 11), 3, window_of((3, 2), 1, 1)),
    "few filters, strided": Case((2, 96, 9, 11), 2, window_of((3, 3), 2, 1), groups=2),
    "pointwise shares, unpacked": Case((1, 5, 47, 51), 48, window_of((1, 1))),
    "groups of two": Case((2, 22, 5, 6), 22, window_of((2, 3), 1, 1), groups=11),
    "groups of four": Case((3, 44, 9, 8), 44, window_of((3, 3), (2, 1), 1), groups=11),
    "groups of eight": Case((2, 24, 13), 24, window_of((11,), 1, 5), groups=3, flip=False),
    "strided pointwise": Case((3, 5, 31, 30), 6, window_of((1, 1), 2)),
    "no images": Case((0, 3, 8, 8), 4, window_of((3, 3))),
    "no channels": Case((2, 0, 5, 5), 4, window_of((3, 3))),
    "no filters": Case((2, 3, 5, 5), 0, window_of((3, 3))),
    "no input rows": Case((2, 3, 0, 5), 4, window_of((1, 3), 1, 1)),
    "no output rows": Case((2, 3, 2, 5), 4, window_of((3, 3))),
    "no output columns": Case((2, 3, 5, 2), 3, window_of((3, 3)), groups=3),
}


def random_case(generator):
    rank = generator.integers(1, 4)

    def draw(low, high):
        return tuple(generator.integers(low, high + 1, rank).tolist())

    window = Window(draw(1, 3), draw(1, 4), draw(0, 3), draw(0, 3), draw(1, 6 // rank))
    size = [extent + more for extent, more in zip(window.extent, draw(0, 4), strict=True)]
    images, groups = generator.integers(1, 4, 2).tolist()
    channels, filters = (groups * generator.choice([1, 1, 2, 3, 8, 17, 33], 2)).tolist()
    return Case((images, channels, *size), filters, window, groups, generator.random() < 0.5)


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference(name, normal):
    CASES[name].compare(CASES[name].arrays(normal))


@pytest.mark.parametrize("name", CASES)
def test_filters_in_the_order_of_keras(name, normal):
    case = CASES[name]
    x, w, b, dy = case.arrays(normal)
    w = filters_last(w)
    y, dx, dw = case.run(cpu, x, w, b, dy)
    alike = cpu.convolution_backward_filter(x, dy, w.shape, *case[2:], like=w)
    assert np.moveaxis(alike, (1, 0), (-2, -1)).flags.c_contiguous
    expected = case.run(cpu, x, w.copy(), b, dy)
    for found, wanted in zip((y, dx, alike), expected, strict=True):
        assert_close(found, wanted, x.dtype, roundings=4)
    assert _images._dense_filter(w) is w
    assert is_channels_last(dw)


@pytest.mark.parametrize("name", CASES)
def test_the_epilogue(name, normal):
    case = CASES[name]
    x, w, _, dy = case.arrays(normal)
    x.flat[:1] = np.nan
    sums = cpu.convolution(x, w, None, *case[2:]).astype(np.float64)
    for parts in epilogues(normal, dy.shape):
        expected = finished(sums, **parts)
        found = cpu.convolution(x, w, parts.pop("bias", None), *case[2:], **parts)
        assert_close(found, expected, x.dtype, roundings=4)


def test_random_geometries(normal):
    generator = np.random.default_rng(1)
    for _ in range(60):
        case = random_case(generator)
        case.compare(case.arrays(normal))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_sliding_with_any_padding(size, stride, normal):
    """Padding as wide as the window is left to the general kernel."""
    for before, after, width in itertools.product(range(size + 2), range(size + 2), (7, 15)):
        window = window_of((2, size), (1, stride), (1, before), (0, after))
        case = Case((1, 17, 2, width), 17, window, groups=17)
        case.compare(case.arrays(normal))


@pytest.mark.parametrize(("window", "groups"), [(1, 1), (3, 1), (3, 35)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_batch_that_is_fetched_ahead_equals_its_images_one_by_one(
    window, groups, stride, variant
):
    case = Case((1, 35, 61, 59), 35, window_of((window, window), stride, window // 2), groups)
    generator = np.random.default_rng(0)
    x, w, b, dy = case.arrays(lambda *shape: generator.standard_normal(shape, np.float32))
    y, dx, dw = case.run(cpu, x, w, b, dy)
    found = case.run(cpu, x.repeat(17, 0), w, b, dy.repeat(17, 0))
    assert_close(found[0][::8], y.repeat(3, 0), np.float32)
    assert_close(found[1][::8], dx.repeat(3, 0), np.float32)
    assert_close(found[2], 17 * dw, np.float32)


def test_flip_turns_the_filter_round():
    x, w = np.array([[[1.0, 2, 3]]]), np.array([[[1.0, 10]]])
    assert cpu.convolution(x, w, None, window_of((2,)), 1, False).tolist() == [[[21, 32]]]
    assert cpu.convolution(x, w, None, window_of((2,)), 1, True).tolist() == [[[12, 23]]]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "name",
    [
        *("colour stem", "one filter", "few filters", "grouped", "groups of four", "depthwise"),
        *("sliding", "sliding by two", "pointwise", "pointwise shares, unpacked"),
    ],
)
def test_nan_and_infinity_reach_only_their_own_results(name, value, normal):
    x, w, b, dy = CASES[name].arrays(normal)
    x[-1, -1, -1, -1] = x[0, 0, 2, 3] = value
    dy[0, -1, 3, 3] = -value  # away from the padding, which the reference multiplies
    CASES[name].compare((x, w, b, dy))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["patches", "ragged patches", "blocks of patches"])
def test_patches_never_lose_nan_or_infinity_nor_pass_them_to_other_images(name, value, normal):
    case = CASES[name]
    x, w, b, dy = case.arrays(normal)
    x[0, 0, -1, -1] = x[0, -1, 4, 3] = dy[0, -1, 3, 4] = value
    y, dx, dw = case.run(cpu, x, w, b, dy)
    for found, expected in zip((y, dx, dw), exact(case.run, reference, x, w, b, dy), strict=True):
        finite = np.isfinite(found)
        assert_close(found[finite], expected[finite], x.dtype)
    assert all(np.isfinite(part).all() for part in (y[1:], dx[1:], dw[:-1, 1:-1]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits_and_is_left_unchanged(layout, normal):
    case = CASES["grouped"]
    arrays = case.arrays(normal)
    moved = [layout(array) for array in arrays]
    results = zip(case.run(cpu, *moved), case.run(cpu, *arrays), strict=True)
    for found, expected in [*results, *zip(moved, arrays, strict=True)]:
        assert_same(found, expected)


def test_broadcast_operands(normal):
    case = CASES["strided"]
    case.compare([np.broadcast_to(array[:1], array.shape) for array in case.arrays(normal)])


def test_the_bias_may_have_any_shape(normal):
    case = CASES["strided"]
    x, w, b, dy = case.arrays(normal)
    case.compare((x, w, b.reshape(1, -1, 1, 1), dy))

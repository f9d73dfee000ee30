import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from renom_like.core._arrays import device_for as place
from renom_like.core._arrays import moved
from renom_like.operation._statistics import gradient_sums, moments
from tests.support import assert_close


@settings(max_examples=15)
@given(st.lists(st.integers(1, 9), min_size=3, max_size=3), st.data())
def test_sums_over_any_axes_in_any_layout(device, shape, data):
    def array(seed):
        order = data.draw(st.permutations(range(3)))
        values = np.random.default_rng(seed).standard_normal([shape[axis] for axis in order])
        return values.astype(np.float32).transpose(np.argsort(order))

    x, dy = array(0), array(1)
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, 2), min_size=1))))
    over = {"axis": axes, "keepdims": True, "dtype": float}
    mean = x.mean(**over).astype(np.float32)
    there = [moved(each, place(())) for each in (dy, x, mean)]
    assert_close(moments(there[1], axes), [mean, x.std(**over)])
    assert_close(gradient_sums(*there, axes), [dy.sum(**over), (dy * (x - mean)).sum(**over)])

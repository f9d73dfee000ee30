"""The low-level LSTM steps and the embedding."""

import numpy as np
import pytest

import renom_like as rm
from tests.ops.table.recurrent import lstm_step
from tests.support import assert_close, normal

pytestmark = pytest.mark.usefixtures("gpu")
U, WC, BEFORE, DZ, DSTATE = normal(4, 8), normal(1, 6), normal(4, 2), normal(4, 2), normal(4, 2)


def new(*shape, **options):
    return rm.GPUValue(shape=shape, **options)


def step(u, before, wc=None):
    """z and the state."""
    return lstm_step(u, np.eye(8), np.zeros((2, 8)), None, wc, (np.zeros((4, 2)), before))


def slopes(*arrays, loss=lambda *arrays: (step(*arrays) * [DZ, DSTATE]).sum()):
    """Finite differences. By default the gradients at z and the state are DZ and DSTATE."""
    arrays = [array.astype(np.float64) for array in arrays]
    for array in arrays:
        slope = np.zeros(array.shape)
        for place in np.ndindex(array.shape):
            for distance, sign in ((1e-6, 1), (-2e-6, -1), (1e-6, 0)):
                array[place] += distance
                slope[place] += sign * loss(*arrays) / 2e-6
        yield slope


def test_an_lstm_step():
    u, before, dz, dstate = map(rm.GPUValue, (U, BEFORE, DZ, DSTATE))
    state, z, du, dbefore = new(4, 2), new(4, 2), new(4, 8), new(4, 2)
    rm.cuda.culstm_forward_activate(u)
    rm.cuda.culstm_forward(u, state, before, z)
    assert_close([z, state], step(U, BEFORE))
    rm.cuda.culstm_backward(u, state, before, dz, dstate, du, dbefore)
    for got, expected in zip((du, dbefore), slopes(U, BEFORE), strict=True):
        assert_close(got, expected)


def test_two_peephole_steps():
    """The second step's u does not depend on the first z, so the state alone links them."""
    second_u, second_dz = normal(4, 8), normal(4, 2)
    wc, before = rm.GPUValue(WC), rm.GPUValue(BEFORE)
    us, states = [rm.GPUValue(U), rm.GPUValue(second_u)], [before, new(4, 2), new(4, 2)]
    z = new(4, 2)
    for at, u in enumerate(us):
        rm.cuda.cupeepholelstm_forward(u, wc, states[at], states[at + 1], z)
    assert_close([z, states[2]], step(second_u, step(U, BEFORE, WC)[1], WC))

    later = [each.zeros_like_me() for each in (us[0], us[0], z)]
    dus, dstates, dwc = [new(4, 8), new(4, 8)], [new(4, 2), new(4, 2)], 0
    for at, dz in ((1, second_dz), (0, DZ)):
        rows, (next_u, next_du, next_dstate) = new(4, 6), later
        given = us[at], states[at], states[at + 1], next_u, wc, rm.GPUValue(dz)
        rm.cuda.cupeepholelstm_backward(*given, next_du, next_dstate, dus[at], dstates[at], rows)
        later, dwc = (us[at], dus[at], dstates[at]), dwc + rows.new_array().sum(0, keepdims=True)

    def loss(first_u, second_u, wc):
        z, state = step(first_u, BEFORE, wc)
        return (z * DZ).sum() + (step(second_u, state, wc)[0] * second_dz).sum()

    for got, expected in zip((*dus, dwc), slopes(U, second_u, WC, loss=loss), strict=True):
        assert_close(got, expected)
    g, _, i, _ = np.split(us[0].new_array(), 4, axis=1)
    assert_close(dstates[0].new_array() * i * (1 - g * g), dus[0][:, :2])


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a._view_by_numpy(lambda b: b[::-1])])
def test_the_state_may_overwrite_the_previous_one(view):
    u, before, z = rm.GPUValue(U), rm.GPUValue(BEFORE), new(2, 4).T
    state = view(before)
    rm.cuda.culstm_forward_activate(u)
    rm.cuda.culstm_forward(u, state, before, z)
    assert_close([z, state], step(U, BEFORE))


@pytest.mark.parametrize(("x", "shape"), [([[2.0], [0], [2]], (3, 4)), ([[2, 0, 2]], (1, 3, 4))])
def test_an_embedding(x, shape):
    x, w, dz = rm.GPUValue(np.array(x)), normal(3, 4), normal(3, 4)
    z, dw = new(*shape), new(4, 3).T
    rm.cuda.cuembedding_forward(x, rm.GPUValue(w), z)
    assert_close(z, w[[2, 0, 2]].reshape(shape))
    rm.cuda.cuembedding_backward(x, rm.GPUValue(dz.reshape(shape)), dw)
    assert_close(dw, [dz[1], np.zeros(4), dz[0] + dz[2]])


def test_bad_arguments():
    u, a, b, c = new(4, 8), new(4, 2), new(4, 2), new(4, 2)
    double, x = new(4, 2, dtype=np.float64), new(4, 1)
    for call, arguments, error, words in [
        (rm.culstm_forward_activate, [U], TypeError, "u must be a GPUValue"),
        (rm.culstm_forward_activate, [new(4, 6)], rm.ShapeError, r"4 \* units"),
        (rm.culstm_forward, [u, a, b, new(4, 3)], rm.ShapeError, r"z has .* must have \(4, 2\)"),
        (rm.culstm_forward, [u, double, b, c], TypeError, "state holds float64"),
        (rm.culstm_forward, [u, a, b, a], ValueError, "same memory"),
        (rm.culstm_backward, [u, a, a, a, a, b, c], rm.ShapeError, "du has shape"),
        (rm.cupeepholelstm_forward, [u, new(6), a, b, c], rm.ShapeError, r"wc .* \(1, 6\)"),
        (rm.cuembedding_forward, [np.zeros((4, 1)), a, b], TypeError, "x must be a GPUValue"),
        (rm.cuembedding_forward, [x, a, new(4, 1, 2)], rm.ShapeError, r"must have \(4, 2\)"),
        (rm.cuembedding_forward, [x, new(4), b], rm.ShapeError, "vocabulary"),
        (rm.cuembedding_backward, [x, a, double], TypeError, "one type"),
    ]:
        with pytest.raises(error, match=words):
            call(*arguments)


def test_arrays_on_two_gpus(two_gpus):
    with rm.use_device(1):
        far = new(4, 2)
    with pytest.raises(ValueError, match="another on GPU"):
        rm.cuda.culstm_forward(new(4, 8), new(4, 2), new(4, 2), far)
    with pytest.raises(ValueError, match="another on GPU"):
        rm.cuda.cuembedding_forward(far, new(5, 3), new(4, 2, 3))

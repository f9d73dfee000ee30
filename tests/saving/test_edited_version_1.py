"""Files of version 1 whose models have parts that only later versions save."""

import pytest

import renom_like as rm
from tests.saving.edited_version_1 import FOLDER, Holder, Momentum, X
from tests.support import assert_close

AFTER_A_STEP = [
    [-1.181114673614502, 0.6247426271438599],
    [-0.29170525074005127, -1.8107318878173828],
]
UNSAVED = r"no values for held\.only\.w, held\.only\.b\."


def test_a_model_with_a_namespace_and_an_optimiser_in_an_optimiser():
    with pytest.warns(UserWarning, match=UNSAVED):
        model = rm.load_model(
            FOLDER / "holder.safetensors", {"Holder": Holder, "Momentum": Momentum}
        )
    model.train_on_batch(X, X)
    assert_close(model.dense.params.w, AFTER_A_STEP)


@pytest.mark.parametrize("name", ["holder.safetensors", "holder.h5"])
def test_weights_that_were_never_saved_are_kept(name):
    model = Holder()
    first, only = (each.params.w.as_ndarray() for each in (model.dense, model.held.only))
    with pytest.warns(UserWarning, match=UNSAVED):
        model.load_weights(FOLDER / name)
    assert_close(model.held.only.params.w, only, 0)
    assert (model.dense.params.w.as_ndarray() != first).all()


def test_a_regulariser_that_was_replaced():
    assert [float(each) for each in rm.load_model(FOLDER / "penalised.keras").losses] == [2]

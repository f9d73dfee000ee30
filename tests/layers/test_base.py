"""What every layer and model does: children, switches, parameters and copies."""

import copy
import pickle

import numpy as np
import pytest

import renom_like as rm
from tests.models.support import Scale, blobs, column, compiled, fit, mlp, same

X = np.ones((1, 1))


class Tree(rm.Model):
    """It does not call super().__init__()."""

    def __init__(self):
        self.first = Scale()
        self.blocks = [Scale(2), (Scale(3),)]
        self.heads = {"again": self.first, "last": rm.Sequential([rm.Relu(), Scale(4)])}
        self.gain = rm.Variable(np.array([5.0]))

    def forward(self, x):
        return self.heads["last"](self.blocks[1][0](self.blocks[0](self.first(x)))) * self.gain


def weights(model):
    return [each.item() for each in model.get_weights()]


def step(model, models=()):
    with model.train():
        loss = rm.sum(model(X))
    loss.grad().update(models=models)


def test_children_in_lists_tuples_and_dicts_are_found_once_even_in_a_cycle():
    model = Tree()
    model.first.parent = model
    model.blocks.append(model.blocks)
    paths = ["", ".first", ".blocks.0", ".blocks.1.0", ".heads.last", ".heads.last.l1"]
    assert [path for path, _ in model.get_models("")] == paths
    assert weights(model) == [5, 1, 2, 3, 4]


def test_an_update_limited_to_a_model_reaches_its_descendants(device):
    model = Tree()
    step(model, models=[model.heads["last"]])
    assert weights(model) == [5, 1, 2, 3, 4 - 30]


def test_leaving_an_inner_train_keeps_the_outer_one_and_an_error_ends_it():
    model = Tree()
    with pytest.raises(KeyError), model.train() as same_model:
        with model.first.train(), model.train():
            pass
        assert same_model is model and all(each.auto_update for each in model.iter_models())
        raise KeyError
    assert not any(each.auto_update for each in model.iter_models())


def test_what_is_recorded_is_decided_when_the_op_runs():
    model = Scale()
    with model.train():
        inside = rm.sum(model.params.w)
    outside = rm.sum(model.params.w)
    assert float(inside.grad().get(model.params.w)) == 1
    with model.train():
        assert outside.grad().get(model.params.w, None) is None


def test_prevent_update_holds_only_within_its_block():
    model = rm.Sequential([Scale(), Scale(2)])
    with model[0].prevent_update():
        step(model)
    assert weights(model) == [1, 1]
    step(model)
    assert weights(model) == [0, 0]


@pytest.mark.parametrize("duplicate", [lambda model: model, copy.deepcopy])
def test_freezing_reaches_variables_that_are_attributes(duplicate):
    model = Tree()
    model.trainable = False
    model = duplicate(model)
    step(model)
    assert weights(model) == [5, 1, 2, 3, 4]
    model.trainable = True
    step(model)
    assert weights(model) == [5 - 24, 1 - 120, 2 - 60, 3 - 40, 4 - 30]


def test_empty_params_make_a_layer_initialise_again_and_train():
    model = compiled(rm.Sequential([rm.Dense(1)]), lr=0.1)
    with pytest.raises(AttributeError, match="made at the layer's first call"):
        _ = model[0].params.w
    fit(model, np.ones((2, 3)), [0, 0])
    model[0].params = {}
    losses = fit(model, column(1, 1), [5, 5], epochs=2)["loss"]
    assert model[0].params["w"].shape == (1, 1) and losses[1] < losses[0]


def test_set_weights_changes_all_or_nothing_and_shares_no_memory(device):
    model, new = rm.Sequential([Scale(), Scale(2)]), [np.array([3.0]), np.array([4.0])]
    with pytest.raises(rm.ShapeError, match=r"Weight 1 has shape \(1,\), not \(2,\)"):
        model.set_weights([[7], [8, 9]])
    with pytest.raises(ValueError, match="has 2 weights, but was given 1"):
        model.set_weights([[7]])
    assert weights(model) == [1, 2]
    model.set_weights(new)
    new[0][:] = model.get_weights()[1][:] = 0
    assert weights(model) == [3, 4]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("loss", ["softmax_cross_entropy", "mse", rm.mse, rm.SmoothedL1()])
def test_a_copy_of_a_compiled_model_goes_on_as_the_model_does_and_apart(device, duplicate, loss):
    x, labels = blobs()
    data = [(x, np.eye(3)[labels])] * 3
    optimizer = rm.Adam(gradient_accumulation_steps=2)
    model = mlp(3, loss, optimizer, metrics=["accuracy", "mae", "recall"])
    fit(model, data)
    twin, before = duplicate(model), model.get_weights()
    history = fit(twin, data)
    assert same(model.get_weights(), before)
    assert fit(model, data) == history
    assert same(model.get_weights(), twin.get_weights()) and not same(twin.get_weights(), before)


def test_sequential_names_its_layers_and_refuses_what_cannot_be_one():
    model = rm.Sequential(Scale(n) for n in (2, 3))
    model.l1 = Scale(5)
    model.append(lambda x: x + 1)
    assert model.l0 is model[0] and float(model(X)) == 11
    with pytest.raises(TypeError, match=r"Layer 3 is a class. Write Relu\(\)"):
        model.append(rm.Relu)
    with pytest.raises(TypeError, match="'relu', which cannot be called"):
        model.append("relu")


def test_a_shape_error_has_the_path_through_nested_models():
    model = Tree()
    model.heads["last"].append(rm.Dense(1, input_size=2))
    with pytest.raises(rm.ShapeError, match=r"^heads\.last\.l2 \(Dense\): x has shape \(1, 1\)"):
        model(X)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: rm.Dense(2)([rm.Variable(np.ones(3))] * 2), "would get no gradient"),
        (lambda: rm.Dense(2, 3, rm.utility.initializer.HeNormal()), "ignore_bias is True or False"),
        (lambda: rm.Conv2d(input_size=(3, None, None)), "input_size is one sample's shape"),
        (lambda: rm.Dropout("0.5"), "dropout_ratio must be a number"),
        (lambda: rm.Variable(1.0).grad().update("adam"), r"such as rm\.Adam"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(mistake, words):
    with pytest.raises(TypeError, match=words):
        mistake()


def test_a_block_that_an_interrupt_abandons_does_not_switch_training_on_later():
    layer = rm.Dense(2)
    with layer.train():
        abandoned = layer.train()
        abandoned.__enter__()
    del abandoned
    assert not layer.auto_update

import copy

import numpy as np
import pytest

import renom_like as rm
from renom_like.utility.trainer import Trainer
from tests.support import assert_close, normal

STEP = ["forward", "loss", "backward", "grad", "updated"]


def squared(output, target):
    return rm.sum((output - target) * (output - target))


@pytest.fixture
def data(fresh_state):
    return rm.NdarrayDistributor(normal(5, 3), normal(5, 2))


def test_it_trains_as_the_plain_loop_does(data, device, capsys):
    def penalty(model):
        return rm.sum(model.params.w * model.params.w)

    model = rm.Dense(2, 3)
    twin, optimizer, train_losses, test_losses = copy.deepcopy(model), rm.Sgd(0.01), [], []
    trainer = Trainer(model, 2, squared, 3, rm.Sgd(0.01), shuffle=False, regularization=penalty)
    trainer.train(data, data[:4])
    for _ in range(2):
        losses = []
        for rows in (slice(3), slice(3, 5)):
            with twin.train():
                losses.append(squared(twin(data.x[rows]), data.y[rows]) + penalty(twin))
            losses[-1].grad().update(optimizer)
        train_losses.append(np.mean(losses))
        test_losses.append(float(squared(twin(data.x[:4]), data.y[:4])) / 2)
    assert np.array_equal(model.params.w, twin.params.w)
    assert_close(trainer.train_loss_list, train_losses)
    assert_close(trainer.test_loss_list, test_losses)
    assert f"epoch 1: avg loss {trainer.train_loss_list[1]:.4f}" in capsys.readouterr().out


def test_events_come_in_order_and_replace_the_defaults(data, capsys):
    seen = []
    events = {
        name: lambda trainer, name=name: seen.append((name, trainer.epoch, trainer.nth))
        for name in ["start", "start_epoch", *STEP, "end_epoch"]
    }
    trainer = Trainer(rm.Dense(2), 2, squared, 3, rm.Sgd(0.01), events=events)
    trainer.train(data)
    epoch = [("start_epoch", 0), *((name, n) for n in (0, 1) for name in STEP), ("end_epoch", 1)]
    assert seen == [("start", 0, 0), *((name, e, n) for e in (0, 1) for name, n in epoch)]
    assert not trainer.train_loss_list and not capsys.readouterr().out


def test_handlers_belong_to_one_trainer(data):
    first, second = (Trainer(rm.Dense(2), 1, squared, 5, rm.Sgd(0.01)) for _ in range(2))
    seen = []

    @first.events.end_epoch
    def note(trainer):
        seen.append([trainer.avg_train_loss, float(trainer.losses[0])])

    first.events.start = seen.append
    second.train(data)
    assert not seen and len(second.train_loss_list) == 1
    first.train(data)
    assert seen[0] is first and seen[1][0] == seen[1][1] and not first.train_loss_list


def test_a_handler_can_change_the_gradients(data):
    model = rm.Dense(2, 3)
    trainer, before = Trainer(model, 1, squared, 5, rm.Sgd()), model.get_weights()
    trainer.events.grad = lambda trainer: trainer.grads[0].set(model.params.w, 0.0)
    trainer.train(data)
    assert np.array_equal(model.params.w, before[0]) and np.any(model.params.b)


def test_inference_is_off_to_train_and_on_to_test(data, device):
    model = rm.Sequential([rm.Dropout(0.5), dense := rm.Dense(2)])
    model.set_models(inference=True)
    flags = []
    events = {"forward": lambda _: flags.append(model[0].inference)}
    trainer = Trainer(model, 1, squared, 3, rm.Sgd(0.01), events=events)
    trainer.train(data)
    outputs = trainer.test(data.x)
    assert type(outputs) is np.ndarray and flags == [False, False] and not model.inference
    assert_close(outputs, dense(data.x))
    assert trainer.test(data.x[:0]).shape == (0, 2)


def test_a_step_does_not_wait_for_the_gpu(data, simulator, pool):
    trainer = Trainer(rm.Dense(2), 1, squared, 3, rm.Sgd(0.01), events={"start": id})
    trainer.train(data)
    with simulator.counting() as added:
        trainer.train(data)
    assert (added["synchronizations"], added["bytes_to_host"]) == (0, 0)


def test_bad_arguments(data):
    model = rm.Dense(2)
    with pytest.raises(ValueError, match="num_gpu"):
        Trainer(model, 1, squared, 2, num_gpu=0)
    with pytest.raises(AttributeError, match="no event 'end'"):
        Trainer(model, 1, squared, 2, events={"end": print})
    with pytest.raises(TypeError, match="NdarrayDistributor"):
        Trainer(model, 1, squared, 2).train(data.x, data.y)
    with pytest.raises(ValueError, match="test_distributor has no samples"):
        Trainer(model, 1, squared, 2).train(data, data[:0])
    with pytest.raises(ValueError, match="does not depend on any trainable"):
        Trainer(model, 1, lambda output, target: output.as_ndarray().sum(), 2).train(data)

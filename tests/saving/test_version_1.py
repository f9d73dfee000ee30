"""Files of format version 1, which are never made again, or edited: see also version_1/.

version_1.json has an input, and what version_1.safetensors gave for it then: its outputs, and its
logs and outputs after one more step. The input and the weights are random numbers.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import renom_like as rm
from tests.saving import version_1
from tests.support import assert_close

FILE = Path(__file__).with_name("version_1.safetensors")
FOLDER = FILE.with_suffix("")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
SUFFIXES = ["", ".safetensors", ".keras"]
HDF5_SUFFIXES = [".h5", ".hdf5", ".weights.h5"]


class Reader(rm.Model):
    def __init__(self, units):
        self.steps = rm.Sequential([rm.ChainedLSTM(units)])
        self.steps.append(rm.Tanh())
        self.gain = rm.Variable(np.ones(units))

    def forward(self, x):
        return self.steps(x.reshape(len(x), 2, 4)) * self.gain


def architecture():
    normalize = rm.BatchNormalize(momentum=0.5, mode="feature")
    convolve = rm.Conv2d(2, filter=(2, 2), weight_decay=0.01)
    return rm.Sequential([convolve, normalize, rm.relu, Reader(units=3), rm.Dense(3), rm.Dense(3)])


def test_it_opens_whole(device):
    expected = json.loads(FILE.with_suffix(".json").read_text())
    x, y = np.array(expected["x"], np.float32), np.array(expected["y"])
    model, fresh = rm.load_model(FILE, {"Reader": Reader}), architecture()
    fresh.load_weights(FILE)
    for each in (model, fresh):
        assert_close(each.predict(x, verbose=0), expected["outputs"])
    assert type(model.optimizer) is rm.Adam and model.optimizer.iterations == 3
    assert not model[4].trainable and model.classes == {0: "a", 1: "b", 2: "c"}
    logs = model.train_on_batch(x, y, return_dict=True)
    assert list(logs) == list(expected["logs"])
    assert_close(list(logs.values()), list(expected["logs"].values()))
    assert_close(model.predict(x, verbose=0), expected["outputs after a step"])


@pytest.fixture(params=version_1.MODELS)
def name(request):
    return request.param


def data(name):
    return np.array(EXPECTED[name]["x"]), np.array(EXPECTED[name]["y"])


def assert_outputs(model, name, when):
    assert_close(model.predict(data(name)[0], verbose=0), EXPECTED[name][when])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_trains_on_as_it_would_have(name, suffix, device):
    model = rm.load_model(FOLDER / name / f"model{suffix}", version_1.CLASSES)
    assert_outputs(model, name, "outputs")
    rm.set_renom_seed(2)
    logs = model.train_on_batch(*data(name), return_dict=True)
    assert logs == pytest.approx(EXPECTED[name]["logs"], rel=1e-5)
    assert_outputs(model, name, "outputs after a step")


def test_every_file_gives_its_weights(name):
    paths = [path for path in (FOLDER / name).iterdir() if path.is_file()]
    assert {f"weights{suffix}" for suffix in SUFFIXES + HDF5_SUFFIXES} < {p.name for p in paths}
    for path in paths:
        model = version_1.MODELS[name]()
        model.load_weights(path)
        assert_outputs(model, name, "outputs")
        assert name != "tagger" or list(model.seen) == [4, 5, 6]


def test_a_backup_from_the_middle_of_an_epoch_resumes(name, device, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER / name / "stopped", tmp_path / "run"))
    batches = []
    monkeypatch.setattr(version_1.Counter, "on_train_batch_begin", lambda *_: batches.append(1))
    model, counter, history = version_1.run(name, *data(name))
    expected = EXPECTED[name]
    assert counter.batches == expected["batches"] == len(batches) + version_1.LAST_BATCH - 1
    assert list(history) == list(expected["history"])
    rows = np.genfromtxt("log.csv", delimiter=",", names=True)
    for key, values in expected["history"].items():
        assert_close(history[key], values)
        assert_close(rows[key], values)
    assert_outputs(model, name, "outputs after the run")

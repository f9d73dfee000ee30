"""What a constructor picks at random, or takes from another library, loads as it was saved."""

import decimal
import itertools
import pickle
import threading

import numpy as np
import pandas as pd
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.saving import _container

X = np.ones((1, 2), np.float32)
TABLE = [lambda x: x + 5, lambda x, k=7: x * k]
choice = 0


class Guarded:
    def __init__(self):
        self.lock = threading.Lock()

    def __getstate__(self):
        return {}


MAKERS = {
    "inner": lambda k=3: [lambda x: x + 1, lambda x: x - k][choice],
    "table": lambda: TABLE[choice],
    "frame": lambda: pd.DataFrame(np.random.randn(40, 2), columns=["a", "b"]).sample(frac=1),
    "names": lambda: pd.Series(np.random.randn(2), list(["ab", "cd"][choice])),
    "decimal": lambda: decimal.Decimal(choice),
    "count": itertools.count,
    "vectorized": lambda: np.vectorize(abs),
    "guarded": Guarded,
    "words": lambda: [{f"é{k}\ud800": k for k in range(999)}, [str(k) * 9 for k in range(999)]],
}


class Holding(rm.Model):
    def __init__(self, kind):
        self.layer, self.held = rm.Dense(2, (2,)), MAKERS[kind]()


def reloaded(model, folder):
    model.save(folder / "m.keras")
    return rm.load_model(folder / "m.keras", {"Holding": Holding})


@pytest.mark.parametrize("kind", ["inner", "table"])
@pytest.mark.parametrize("first", [0, 1])
def test_the_lambda_that_was_picked(kind, first, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "choice", first)
    model = Holding(kind)
    monkeypatch.setitem(globals(), "choice", 1 - first)
    for other in (reloaded(reloaded(model, tmp_path), tmp_path), keras.models.clone_model(model)):
        np.testing.assert_array_equal(other.held(X), model.held(X))


def test_a_frame_keeps_its_numbers(tmp_path):
    model = Holding("frame")
    model.held.iloc[0, 0] = 9
    copied = pickle.loads(pickle.dumps(model))
    for other in (reloaded(reloaded(copied, tmp_path), tmp_path), keras.models.clone_model(model)):
        pd.testing.assert_frame_equal(other.held, model.held)


def test_other_differences_are_named(tmp_path, monkeypatch):
    series, number = Holding("names"), Holding("decimal")
    monkeypatch.setitem(globals(), "choice", 1)
    with pytest.raises(rm.FileFormatError, match="another Series as held"):
        reloaded(series, tmp_path)
    with pytest.warns(UserWarning, match="another Decimal as held"):
        reloaded(number, tmp_path)


def test_what_loses_nothing_is_not_refused(tmp_path):
    assert next(reloaded(Holding("count"), tmp_path).held) == 0
    assert reloaded(Holding("vectorized"), tmp_path).held(-2) == 2
    assert isinstance(pickle.loads(pickle.dumps(Holding("guarded"))).held, Guarded)


def test_a_vocabulary_does_not_fill_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(_container, "MOST_HEADER_BYTES", 5000)
    model = Holding("words")
    assert reloaded(model, tmp_path).held == model.held

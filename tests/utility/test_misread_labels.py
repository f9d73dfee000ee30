"""Data whose order or signs could be misread."""

import numpy as np
import pandas as pd
import pytest

import renom_like as rm
from renom_like.utility.trainer import Trainer

X = np.random.default_rng(0).standard_normal((8, 4))


def test_a_distributor_refuses_one_index_in_two_orders():
    frame = pd.DataFrame(X)
    with pytest.raises(ValueError, match="two orders"):
        rm.NdarrayDistributor(frame.sample(8, random_state=0), frame.sample(8, random_state=1))


def test_a_trainer_refuses_two_classes_of_minus_one_and_one():
    trainer = Trainer(rm.Sequential([rm.Dense(2)]), 1, rm.softmax_cross_entropy, 4, rm.Sgd())
    trainer.train(rm.NdarrayDistributor(X, np.array([-1, 1] * 3 + [0, 1])))
    with pytest.raises(rm.LabelError, match="-1 and 1"):
        trainer.train(rm.NdarrayDistributor(X, np.array([-1, 1] * 4)))

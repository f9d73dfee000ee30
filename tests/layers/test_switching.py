"""A block that sets a switch gives it back, wherever a Ctrl-C strikes."""

import itertools
import sys

import renom_like as rm
from renom_like.layers import _switching


def is_interrupted(model, moment):
    """Python handles signals as a function begins, and after a call."""
    events = itertools.count()

    def strike(frame, event, _):
        if event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(strike)
        with model.train():
            pass
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


def test_ctrl_c_at_each_moment_leaves_every_layer_as_it_was():
    model = rm.Sequential([rm.Dense(2), rm.Dense(3)])
    model[1].auto_update = True
    for moment in itertools.count():
        was_struck = is_interrupted(model, moment)
        assert [each.auto_update for each in model.iter_models()] == [False, False, True], moment
        assert not _switching._thread.blocks and not _switching._shared, moment
        if not was_struck:
            break
    assert moment > 30

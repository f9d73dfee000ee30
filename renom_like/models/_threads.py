"""Keeps the running metrics of threads that use one model apart."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING

from renom_like._registry import is_ours
from renom_like.layers._holders import found_in
from renom_like.layers._switching import switched
from renom_like.metrics import Metric
from renom_like.models._compiled import Compiled
from renom_like.models._prepared import prepared_for

if TYPE_CHECKING:
    from renom_like.models._model import Model


@contextlib.contextmanager
def own_metrics(model: Model, method: str) -> Iterator[Compiled]:
    """What `compile` made; or, while another thread uses that, a copy for this thread."""
    compiled, first = model._require_compiled(method), prepared_for(model).compiled_lock
    with contextlib.ExitStack() as stack:
        stack.enter_context(switched([model], "_measured", model._measured))
        if first.acquire(blocking=False):
            stack.callback(first.release)
        elif not _has_users_metrics(model):
            metrics = copy.deepcopy(compiled.arguments["metrics"])
            compiled = type(compiled)(**compiled.arguments | {"metrics": metrics})
            stack.enter_context(switched([model], "_compiled", compiled))
        yield compiled


@contextlib.contextmanager
def metrics_turn(model: Model) -> Iterator[list[Metric]]:
    """A pass that has the user's metrics to itself, since no copy of those would do.

    It gives the metrics among the layers' attributes.
    """
    if not _has_users_metrics(model):
        yield []
        return
    with prepared_for(model).metrics_lock:
        yield model._layers_metrics()


def _has_users_metrics(model: Model) -> bool:
    given = found_in("", model._require_compiled("fit").arguments["metrics"], Metric)
    held = [each for _, metric in given for each in (metric, *vars(metric).values())]
    is_users = (isinstance(each, Metric) and not is_ours(type(each)) for each in held)
    return any(is_users) or bool(model._layers_metrics())

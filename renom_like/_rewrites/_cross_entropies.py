"""Fuses the steps of a softmax cross entropy, so that the scores are gone over once each way."""

from __future__ import annotations

from typing import Any

from renom_like import _dtypes
from renom_like._rewrites._flow import Flow
from renom_like.core._node import Node, Variable
from renom_like.core._operators import Mul, NotEqual
from renom_like.core._trace import Step
from renom_like.layers._activation import sigmoid
from renom_like.layers._cross_entropy import LabelTerms, OneHotTerms
from renom_like.layers._fused_cross_entropy import COUNT, TOTAL, Beside, FusedCrossEntropy
from renom_like.layers._labels import IGNORED
from renom_like.layers._loss import _Share
from renom_like.layers._softmax import log_softmax, softmax
from renom_like.operation._reductions import sum


def drop_unread_probabilities(flow: Flow) -> None:
    """A loss goes from the scores, which may leave a model's last softmax or sigmoid unread."""
    is_read = lambda value: flow.is_kept(value) or flow.users(value)
    flow.reset([s for s in flow.steps if s.op not in (softmax, sigmoid) or is_read(s.output)])


def fuse_cross_entropies(flow: Flow) -> None:
    """The cross entropy of a softmax becomes one op, from the scores to the quotient."""
    for terms in [step for step in flow.steps if step.op in (LabelTerms, OneHotTerms)]:
        head, tail = _from_scores(flow, terms), _to_total(flow, terms)
        if head is None or tail is None:
            continue
        (x, before), (weights, after), target = head, tail, terms.operands[1]
        shape = x.shape if terms.op is OneHotTerms else (x.shape[0], *x.shape[2:])
        if (
            x.size
            and x.dtype in _dtypes.FLOATS
            and after[-1].output.dtype == _dtypes.computed_in(x.dtype)
            and getattr(target, "shape", None) == shape
            and not (flow.recording and _may_be_trained(flow, target, weights))
        ):
            _fuse_loss(flow, [*before, terms, *after], (x, target, weights))


def _from_scores(flow: Flow, terms: Step) -> tuple[Node, list[Step]] | None:
    """The scores, and the steps that only serve to make log-probabilities of them."""
    log = flow.sole_maker(terms.operands[0], log_softmax)
    return (log.operands[0], [log]) if log is not None and log.settings["axis"] == 1 else None


def _to_total(flow: Flow, terms: Step) -> tuple[Node | None, list[Step]] | None:
    """The weights, if any, and the steps from the terms to their sum."""
    chain, weights, value = [], None, terms.output
    has_classes = terms.op is OneHotTerms
    step = flow.only_user(value)
    if has_classes and step and step.op is sum and step.settings["axes"] == (1,):
        chain, value, has_classes = [step], step.output, step.settings["keepdims"]
        step = flow.only_user(value)
    if not has_classes and step and step.op is Mul and step.operands[0] is value:
        weights = step.operands[1]
        if not isinstance(weights, Node) or not _leads(weights.shape, value.shape):
            return None
        chain.append(step)
        step = flow.only_user(step.output)
    if step is None or step.op is not sum or step.output.shape != ():
        return None
    return weights, [*chain, step]


def _leads(weights: tuple[int, ...], values: tuple[int, ...]) -> bool:
    """Whether the weights have the first axes of the values, and 1 for the others."""
    rank = len(values)
    return any(weights == values[:n] + (1,) * (rank - n) for n in range(rank + 1))


def _fuse_loss(flow: Flow, chain: list[Step], operands: tuple[Any, ...]) -> None:
    """Where the total is divided at once, the op does that too, and the total is read beside it."""
    total = chain[-1]
    place = flow.position(total)
    counting = _counting(flow, operands[1]) if operands[1].ndim < operands[0].ndim else []
    count = counting[-1].output if counting else None
    if counting and (
        counting[-1].output.dtype != total.output.dtype
        or any(flow.position(user) < place for user in flow.users(count))
    ):
        counting, count = [], None
    users = [user for user in flow.users(total.output) if getattr(user.op, "_differentiable", 1)]
    share = users[0] if len(users) == 1 and users[0].op is _Share else None
    divisor = share.operands[1] if share else None
    if share and (type(divisor) is float or divisor is count):
        divisor = None if divisor is count else divisor
        loss = flow.fuse([share], FusedCrossEntropy, operands, divisor=divisor)
        anchor = flow.fuse(chain, Beside, (loss.output,), at=TOTAL)
        fused = [loss, anchor]
    else:
        loss = anchor = flow.fuse(chain, FusedCrossEntropy, operands, divisor=1.0)
        fused = [loss]
    if counting:
        fused.append(flow.fuse(counting, Beside, (loss.output,), at=COUNT))
    # All go where the total was: their operands are ready there, and their users yet to come.
    others = [step for step in flow.steps if step is anchor or all(step is not f for f in fused)]
    flow.steps = [each for step in others for each in (fused if step is anchor else [step])]


def _counting(flow: Flow, labels: Node) -> list[Step]:
    """The steps that count the labels that are not ignored, if there are any."""
    for step in flow.users(labels):
        if step.op is NotEqual and type(step.operands[1]) is float and step.operands[1] == IGNORED:
            count = flow.only_user(step.output)
            if count and count.op is sum and count.output.shape == ():
                return [step, count]
    return []


def _may_be_trained(flow: Flow, *values: Any) -> bool:
    """Whether a gradient may be wanted for something that one of the values comes from."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        if isinstance(value, Node) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Variable) or value._recorded:
                return True
            if (step := flow.maker(value)) and getattr(step.op, "_differentiable", True):
                pending += step.operands
    return False

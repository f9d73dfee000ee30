"""What an output stands for: raw scores or probabilities, and of which classes.

The scores behind probabilities give an exact loss where those round to 0 or 1.
"""

from typing import Any, NamedTuple

from renom_like._mode import mode
from renom_like.core._node import Node
from renom_like.layers._activation import sigmoid
from renom_like.layers._kept_scores import keep_scores
from renom_like.layers._ranges import Range
from renom_like.layers._softmax import softmax


class Reading(NamedTuple):
    """How a loss reads an output and its targets. The output's metrics read them in the same way.

    `targets` is "binary" (0 to 1), "signs" (-1 or 0, and 1), "labels", "one-hot", "classes" (either
    of those two, by their shape), or "" if the loss does not say.
    """

    targets: str = ""
    takes_scores: bool = False
    axis: int | None = None
    ignored: int | None = None

    @property
    def has_classes(self) -> bool:
        return self.targets in ("labels", "one-hot", "classes")

    @property
    def squashing(self) -> type:
        """The op that turns its scores into probabilities."""
        return softmax if self.has_classes else sigmoid


UNKNOWN = Reading()


def reading_of(output: Any) -> Reading:
    """That of the compiled loss that the output has been given to."""
    return vars(output).get("_reading", UNKNOWN) if isinstance(output, Node) else UNKNOWN


def set_reading(output: Node, reading: Reading) -> None:
    vars(output)["_reading"] = reading


def squashed_by(output: Node) -> type | None:
    """`softmax` or `sigmoid`, if the output is the result of one."""
    if "_scores" in vars(output):  # it may be a view of that result
        return sigmoid if vars(output)["_scores"][1] is None else softmax
    return type(output) if type(output) in (sigmoid, softmax) else None


def squashing_due(output: Node) -> type | None:
    """`softmax` or `sigmoid`, if the output is known to be scores for one."""
    reading = reading_of(output)
    return reading.squashing if reading.takes_scores and not squashed_by(output) else None


def probabilities(output: Node, allowed: Range | None) -> Node:
    """The output, made probabilities if it is known to be scores, and else checked to be such."""
    if (op := squashing_due(output)) is not None:
        axes = (reading_of(output).axis,) if op is softmax else ()
        return keep_scores(op(output, *axes), output, *axes)
    if allowed is not None and not squashed_by(output):
        allowed.check(output, name="")
    return output


def known_scores(output: Node, op: type, axis: int | None = None) -> Node | None:
    """The scores that `op` makes probabilities of: the output itself, or what lies behind it."""
    return output if squashing_due(output) is op else scores_of(output, op, axis)


def refuse_squashing_twice(output: Node, op: type, loss: str, cure: str) -> None:
    if squashed_by(output) is op:
        raise ValueError(
            f"The model ends in {op.__name__}, which {loss} would apply again. Remove it from the "
            f"model, or {cure}."
        )


def scores_of(output: Node, op: type, axis: int | None = None) -> Node | None:
    """What `op` made `output` from, along `axis`, if that is known."""
    if squashed_by(output) is not op or output._changes:
        return None
    scores, along = vars(output).get("_scores", (None, None))
    if scores is None and output._recorded:
        inputs, *_, settings = vars(output)["_kept"]
        if output._operands[0]._data is inputs[0]:  # a Variable may have been updated since
            scores, along = output._operands[0], settings.get("axis")
    elif scores is None and mode.trace:
        for step in reversed(mode.trace.steps):
            if step.output is output:
                scores, along = step.operands[0], step.settings.get("axis")
                break
    return scores if along == axis else None

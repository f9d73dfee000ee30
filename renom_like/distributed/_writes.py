"""Weights that a step assigns to, such as a running mean, for which each shard has its value."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from renom_like.core._node import Node
from renom_like.distributed._group import Member
from renom_like.distributed._shards import Shard

AGGREGATIONS = ("none", "mean", "sum", "only_first_replica")


def written_among(parameters: list[Node], shard: Shard) -> list[int]:
    """The positions of those that the step has written to."""
    return [at for at, each in enumerate(parameters) if id(each) in shard.written]


def combine(member: Member, shard: Shard, weight: Any, compares: bool) -> None:
    """Give every replica one value, by the weight's `aggregation`. With none, all must agree."""
    rule = getattr(weight, "aggregation", "none")
    if rule not in AGGREGATIONS:
        raise ValueError(f"aggregation is one of {AGGREGATIONS}, not {rule!r}.")
    if rule == "none" and not compares:
        return
    own = weight.as_ndarray()
    if rule == "none":
        if len(set(member.gather("is comparing a weight", zlib.crc32(own.tobytes())))) > 1:
            raise ValueError(
                f"The step assigns to {getattr(weight, 'path', 'a weight')}, of shape {own.shape}, "
                "a value that differs between the shards of a batch. Say how to combine them, with "
                'aggregation="mean", "sum" or "only_first_replica", as an argument of add_weight '
                "or an attribute of the Variable. Or use one device."
            )
        return
    before = shard.written.get(id(weight), (None, own))[1]
    reports = member.gather("is combining a weight", (own, shard.weight))
    values, shares = zip(*(each for each in reports if each[1]), strict=True)
    if rule == "sum":
        weight.copy_from(before + sum(each - before for each in values))
    else:
        weight.copy_from(np.average(values, 0, shares) if rule == "mean" else values[0])

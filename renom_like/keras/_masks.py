"""Masks, which say what steps of a tensor count. Each is kept on its Node as `_keras_mask`."""

from __future__ import annotations

from typing import Any

from renom_like.core._node import Node
from renom_like.core._op import Op, constant
from renom_like.keras import _trees
from renom_like.keras._symbolic import mask_of
from renom_like.layers._masked_steps import as_mask

DROPPED = (
    "Layer '{}' (of type {}) was passed an input with a mask attached to it. However, this layer "
    "does not support masking and will therefore destroy the mask information. Downstream layers "
    "will not see the mask."
)


def masks_of(tree: Any) -> Any:
    """The same structure, with each tensor's mask or None."""
    return _trees.mapped(mask_of, tree)


def set_mask(x: Node, mask: Any) -> Node:
    """For a Node that the caller has just computed."""
    vars(x)["_keras_mask"] = None if mask is None else constant(mask)
    return x


def with_mask(x: Node, mask: Any) -> Node:
    """x with this mask or with none. Whoever else holds x sees no change."""
    if mask is mask_of(x):
        return x
    view = set_mask(x.reshape(x.shape), mask)
    if "_scores" in vars(x):
        vars(view)["_scores"] = vars(x)["_scores"]
    return view


def with_masks(inputs: Any, masks: Any) -> Any:
    """The inputs of a model, with the masks that its caller gave."""
    tensors = _trees.leaves(inputs, Node)
    for at, mask in enumerate(_trees.leaves(masks)[: len(tensors)]):
        tensors[at] = tensors[at] if mask is None else with_mask(tensors[at], mask)
    return _trees.refilled(inputs, tensors, Node)


def over(mask: Any, x: Node) -> Node:
    """The mask as bools, with last axes of size 1 up to the rank of x."""
    mask = as_mask(mask)
    return mask if mask.ndim >= x.ndim else mask.reshape(*mask.shape, *(1,) * (x.ndim - mask.ndim))


def masked_output(layer: Any, output: Any, arguments: Any, inputs: Any, masks: Any) -> Any:
    """The output with the masks of `layer.compute_mask`, but for those that `call` gave it.

    An argument that `call` returns has the caller's mask, which the layer's own rule replaces.
    """
    results = _trees.leaves(output, Node)
    given = set(map(id, _trees.leaves(arguments, Node)))
    replaced = given if layer._has_mask_rule() else ()
    is_open = [mask_of(each) is None or id(each) in replaced for each in results]
    if not any(is_open):
        return output
    computed = layer.compute_mask(inputs, masks)
    if computed is None and not replaced:
        return output
    computed = [None] * len(results) if computed is None else _trees.leaves(computed)
    computed += map(mask_of, results[len(computed) :])
    ids, finished = list(map(id, results)), []
    for each, mask, takes in zip(results, computed, is_open, strict=False):
        is_own = isinstance(each, Op) and id(each) not in given and ids.count(id(each)) == 1
        finished.append((set_mask if is_own else with_mask)(each, mask) if takes else each)
    return _trees.refilled(output, finished, Node)

"""ReNom's methods for running copies of one model on several GPUs by hand."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

from renom_like.core import _arrays
from renom_like.core._grads import Grads
from renom_like.core._node import Node, Variable, array_of, transferred
from renom_like.cuda._device import Device, checked_device_id, devices_in_use, get_device
from renom_like.cuda._switches import is_cuda_active
from renom_like.errors import ShapeError

# Sets an attribute's name apart from those of parameters, as in ReNom's files.
ATTRIBUTE = "__dict__."

Values = tuple[dict[str, Any], dict[str, Node], dict[str, Any]]


def copy_on(node: Node, device: Device | None) -> Node:
    """A copy of a Node, with its flags, on the host or on a GPU."""
    array = transferred(node._data, device)
    made = (type(node) if isinstance(node, Variable) else Node)._of(
        _arrays.copied(array) if array is node._data else array
    )
    vars(made).update(node._flags())
    return made


class Replicable:
    """The part of Layer that places a model on a GPU, and joins it with its replicas."""

    # None lets a call run on the current GPU.
    _device_id: int | None = None

    @property
    def device_id(self) -> int:
        """The GPU that `set_gpu` chose; 0 if it was not called."""
        return self._device_id or 0

    def set_gpu(self: Any, device_id: int) -> None:
        """Have its calls run on that GPU, and move its weights there. Harmless without CUDA."""
        if is_cuda_active():
            device = get_device(checked_device_id(device_id))
            for node in self._parameters(with_statistics=True):
                if node._device is not device:
                    node._replace(transferred(node._data, device))
        self.set_models(_device_id=device_id)

    def sync(self) -> None:
        """Wait until the GPUs in use have done all the work that they were given."""
        for device in list(devices_in_use.values()):
            device.synchronize()

    def values(self: Any) -> Values:
        """Three dicts: each child's `values()`, its `params`, and its SERIALIZED attributes."""
        children = {name: child.values() for name, child in self.get_model_children()}
        return children, dict(self.params), _serialized(self)

    def flatten_values(self: Any) -> list[tuple[tuple[str, ...], dict[str, Node], dict[str, Any]]]:
        """For itself and each descendant: the path from "root", `params`, and the attributes."""
        return [
            (tuple(path.split(".")), dict(layer.params), _serialized(layer))
            for path, layer in self.get_models("root")
        ]

    def copy_params(self, model: Any) -> None:
        """Take the parameters of a model of the same structure, and its running statistics.

        Their flags and decays come too, and those that are missing here are made.
        """
        pairs = list(_matched(self, model))
        for path, own, other in pairs:
            mine = own._own_parameters()
            for name, node in other._own_parameters().items():
                if name in mine and mine[name].shape != node.shape:
                    raise ShapeError(
                        f"{path}.{name} has shape {mine[name].shape} here, but {node.shape} in "
                        "the other model."
                    )
        for _, own, other in pairs:
            _copy_layer(own, other)

    def join_grads(self, grads: Grads, others: Iterable[tuple[Any, Grads]]) -> None:
        """Add the gradients of each (replica, its grads) into `grads`, matching them by path."""
        for replica, theirs in others:
            joined = set()
            for path, own, other in _matched(self, replica):
                mine = own._own_parameters()
                for name, node in other._own_parameters().items():
                    gradient = theirs._find(node)
                    if gradient is None or id(node) in joined:
                        continue
                    if name not in mine:
                        raise ValueError(
                            f"A replica has a gradient for {path}.{name}, which this model has "
                            "not made yet. Call it once, or give the layer input_size."
                        )
                    joined.add(id(node))
                    gradient = array_of(gradient, copy_variable=False)
                    grads._accumulate(mine[name], transferred(gradient, _home(own, mine[name])))


def _serialized(layer: Any) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in layer.SERIALIZED if hasattr(layer, name)}


def _matched(model: Any, other: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each path with the layers of both models there."""
    own, theirs = dict(model.get_models("root")), dict(other.get_models("root"))
    if odd := sorted(own.keys() ^ theirs.keys()):
        raise ValueError(f"The models differ: only one of them has {', '.join(odd)}.")
    return ((path, layer, theirs[path]) for path, layer in own.items())


def _home(layer: Any, node: Node | None = None) -> Device | None:
    """Where a layer's values belong."""
    if not is_cuda_active():
        return None
    if layer._device_id is not None:
        return get_device(layer._device_id)
    return _arrays.device_for([] if node is None else [node._data])


def _copy_layer(own: Any, other: Any) -> None:
    mine = own._own_parameters()
    for name, node in other._own_parameters().items():
        made = copy_on(node, _home(own, mine.get(name)))
        if name in mine:  # it stays the same object, by which optimisers know it
            mine[name]._replace(made._data)
            vars(mine[name]).update(node._flags())
        elif name in other.params:
            own.params[name] = made
        else:
            setattr(own, name.removeprefix(ATTRIBUTE), made)
    device = _home(own, next(iter(own.params.values()), None))
    for name, value in _serialized(other).items():
        if not isinstance(value, Variable):
            is_node = isinstance(value, Node)
            setattr(own, name, copy_on(value, device) if is_node else copy.deepcopy(value))
    if hasattr(other, "_built_for"):
        own._built_for = other._built_for

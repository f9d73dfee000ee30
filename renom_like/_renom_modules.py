"""ReNom's deep module paths, such as `layers.function.parameterized`, for its scripts' imports.

Each is a view of the names that the library has at its top or in `cuda`.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from typing import Any

_MODULES = {
    "core": "basic_node basic_ops grads",
    "cuda": "base cublas cudnn curand thrust",
    "cuda.base": "cuda_base",
    "layers": "activation function loss",
    "layers.activation": """elu hard_sigmoid hard_tanh leaky_relu maxout mish relu relu6 selu
        sigmoid softmax softplus softsign swish tanh""",
    "layers.function": """batch_normalize conv2d convnd deconv2d deconvnd dense dropout embedding
        flatten group_conv2d group_normalize gru l2_norm layer_normalize lrn lstm parameterized
        peephole_lstm pool2d poolnd roi_pool2d unpool2d unpoolnd utils weight_normalize""",
    "layers.loss": """clipped_mean_squared_error cross_entropy mean_squared_error
        sigmoid_cross_entropy smoothed_l1 softmax_cross_entropy""",
    "utility.distributor": "distributor",
}


class _View(type(sys)):  # type: ignore[misc]
    def __getattr__(self, name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            for path in (__package__, f"{__package__}.cuda"):
                if hasattr(module := importlib.import_module(path), name):
                    return getattr(module, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """As in ReNom, `relu` stays the function when the module of that name is imported."""
        if not (isinstance(value, _View) and hasattr(self, name)):
            super().__setattr__(name, value)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        parent, _, last = name.removeprefix(f"{__package__}.").rpartition(".")
        if name.startswith(f"{__package__}.") and last in _MODULES.get(parent, "").split():
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: Any) -> Any:
        return _View(spec.name)

    def exec_module(self, module: Any) -> None:
        """It has no code."""

"""Dense layers' products with their bias, ReLU or bias gradient in the same cuBLASLt call.

Where cuBLASLt has no algorithm, or its ReLU loses NaN, cuBLAS multiplies and a kernel of ours does
the rest.
"""

import functools
from typing import Any

from renom_like import _dtypes
from renom_like.cuda import _blas, _cublaslt, _epilogues, _replay
from renom_like.cuda import _constants as c
from renom_like.cuda._array import common_device
from renom_like.cuda._device import Device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import CudaError, OutOfMemoryError

_DECLINED = (
    c.CUBLAS_STATUS_NOT_SUPPORTED,
    c.CUBLAS_STATUS_ARCH_MISMATCH,
    c.CUBLAS_STATUS_INVALID_VALUE,
)
# The heuristics tell no alignments apart above this.
_BEST_ALIGNMENT = 256
# Below this they can choose kernels that fault on the bias (pytorch/pytorch#194497).
_BIAS_ALIGNMENT = 16
# Summing in the product saves a launch, but its kernels are reported to be slower for large ones.
_MOST_TERMS_WITH_SUM = 2**28
_LARGEST_SIZE = 2**31 - 1
_MOST_PRODUCTS = 4096
# None stands for a problem that cuBLASLt has declined. Queued work does not depend on an entry.
_products: dict[tuple[Any, ...], _cublaslt.Product | None] = {}


def affine(a: GPUValue, b: GPUValue, bias: GPUValue | None, relu: bool) -> GPUValue:
    """a (M, K) by b (K, N), plus N biases unless they are None, and then ReLU if asked."""
    y = None
    if bias is not None:  # which is also how ReLU is tried with NaN
        bias = bias._dense()
        bias = bias.copy() if bias._ptr % _BIAS_ALIGNMENT else bias
        epilogue = c.CUBLASLT_EPILOGUE_RELU_BIAS if relu else c.CUBLASLT_EPILOGUE_BIAS
        y = _multiply(a, b, bias, epilogue)
    return _epilogues.finished(_blas.matmul(a, b), bias, None, relu) if y is None else y


def product_and_sum(a: GPUValue, dy: GPUValue) -> tuple[GPUValue, GPUValue]:
    """a (K, M) by dy (M, N), and the sum of dy's rows: the gradients of a weight and its bias."""
    # cuBLASLt sums only an operand that it reads untransposed.
    if dy._is_dense() and len(a) * dy.size <= _MOST_TERMS_WITH_SUM:
        sums = dy._empty(dy.shape[1:])
        if (product := _multiply(a, dy, sums, c.CUBLASLT_EPILOGUE_BGRADA)) is not None:
            return product, sums
    return _blas.matmul(a, dy), _epilogues.channel_sum(dy)


@functools.cache
def _handle(device: Device) -> _cublaslt.Handle:
    return device._make_handle(lambda: _cublaslt.Handle(device.stream))


def _alignment(address: int) -> int:
    return min(address & -address, _BEST_ALIGNMENT)


def _multiply(a: GPUValue, b: GPUValue, vector: GPUValue, epilogue: int) -> GPUValue | None:
    """The product, or None if cuBLASLt is not to have it. `vector` is the epilogue's."""
    device = common_device((a, b, vector))
    (rows, depth), columns = a.shape, b.shape[1]
    # cuBLAS has kernels of its own for products with a vector, and no bfloat16 before Ampere.
    too_old = device.capability < 80 and a.dtype.name == "bfloat16"
    if not rows or min(depth, columns) < 2 or too_old:
        return None
    # The transpose of the product is the product of the transposes, swapped.
    (b, first, _), (a, second, _) = _blas.operand(b, ()), _blas.operand(a, ())
    if max(rows, depth, columns, first[2], second[2]) > _LARGEST_SIZE:
        return None
    out = a._empty((rows, columns))
    addresses = first[0], second[0], out._ptr, vector._ptr
    problem = columns, rows, depth, first[1:], second[1:], *_blas.types_for(a.dtype), epilogue
    key = device.id, problem, *map(_alignment, addresses)
    with device.lock:
        try:
            try:
                product = _products[key]
            except KeyError:
                if epilogue == c.CUBLASLT_EPILOGUE_RELU_BIAS and not _replay.can_wait():
                    return None
                product = _remember(key, _chosen(device, problem, addresses, b, out))
            if product is None:
                return None
            _run(device, product, *addresses)
        except CudaError as error:
            if error.code not in _DECLINED and not isinstance(error, OutOfMemoryError):
                raise
            if error.code in _DECLINED:
                _remember(key, None)
            return None
    return out


def _run(device: Device, product: _cublaslt.Product, *addresses: int) -> None:
    size = product.workspace_size
    workspace = device.pool.workspace(size) if size else None
    a, b, out, vector = addresses
    scratch = workspace.address if workspace else 0
    device.pool.retrying(lambda: product.run(a, b, out, vector, scratch))
    device.context.hold(product)


def _chosen(
    device: Device, problem: Any, addresses: tuple[int, ...], w: GPUValue, out: GPUValue
) -> _cublaslt.Product | None:
    product = _cublaslt.Product(_handle(device), *problem)
    # The other ways to join the parts of a long sum keep them in the result's type.
    narrow = out.itemsize < _dtypes.FLOAT32.itemsize
    reductions = (
        c.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE if narrow else c.CUBLASLT_REDUCTION_SCHEME_MASK
    )
    # The sizes that NVIDIA recommends, from Hopper on and before it.
    most_workspace = (32 if device.capability >= 90 else 4) << 20
    # cublasLt.h says that the heuristics list only algorithms that work with these.
    alignments = [_alignment(address) for address in addresses[:3]]
    if not product.choose(alignments, addresses[3], most_workspace, reductions):
        return None
    if problem[-1] != c.CUBLASLT_EPILOGUE_RELU_BIAS:
        return product
    is_sound = _epilogues.keeps_nan(
        lambda w, bias: _run(device, product, w._ptr, *addresses[1:3], bias._ptr), w, out
    )
    return product if is_sound else None


def _remember(key: tuple[Any, ...], product: _cublaslt.Product | None) -> _cublaslt.Product | None:
    if len(_products) >= _MOST_PRODUCTS:
        _products.clear()
    _products[key] = product
    return product

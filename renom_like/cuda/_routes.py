"""The choice between cuDNN and our own kernels, for the ops that can use either."""

import warnings
from collections.abc import Callable
from typing import TypeVar

from renom_like import config
from renom_like.errors import CudaError, OutOfMemoryError, _NoEngineError

T = TypeVar("T")


def declined(reason: str) -> _NoEngineError:
    """The error for work that cuDNN cannot do. `reason` completes "cuDNN ..."."""
    cure = 'Try config.use_cudnn = "auto", which steps aside in that case.'
    return _NoEngineError(f"cuDNN {reason}. {cure}", "cuDNN")


def is_unsupported(error: CudaError) -> bool:
    """Whether cuDNN declined the work. Its statuses from 3000 are the kinds of NOT_SUPPORTED."""
    has_declined = error.library == "cuDNN" and (error.code or 0) // 1000 == 3
    return has_declined or isinstance(error, _NoEngineError)


def concerns_one_engine(error: CudaError) -> bool:
    """Whether another engine is worth trying. Statuses under 2000 are about cuDNN as a whole."""
    is_of_cudnn = error.library == "cuDNN" and (error.code or 0) >= 2000
    return is_of_cudnn and not isinstance(error, OutOfMemoryError)


def by_route(cudnn: Callable[[], T], own: Callable[[], T], cudnn_is_faster: bool) -> T:
    """The result of the route that `config.use_cudnn` chooses. Both run on the GPU."""
    if config.use_cudnn == "always":
        return cudnn()
    if config.use_cudnn == "auto" and cudnn_is_faster:
        try:
            return cudnn()
        except CudaError as error:
            if not is_unsupported(error):
                if not concerns_one_engine(error):
                    raise
                text = f"The library's own kernels take over, which may be slower. {error}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)
    return own()

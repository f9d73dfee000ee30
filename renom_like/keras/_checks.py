"""The errors for what Keras has and this package lacks, and the checks that layers share."""

from typing import Any

from renom_like._settings import checked

SEE = "docs/keras.md lists what is supported."
# Keras's arguments that no layer here has, beside the constraints.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("lora_rank", "lora_alpha", "quantization_config", "renorm_clipping")),
    **dict.fromkeys(("sliding_window", "flash_attention", "layout", "weights")),
    **dict.fromkeys(("stateful", "synchronized", "renorm", "use_gate"), False),
    "overwrite_with_gradient": False,
    "renorm_momentum": 0.99,
}


def refuse(owner: Any, **arguments: Any) -> None:
    """Raise for the first of these unsupported arguments that is not None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            whose = owner if isinstance(owner, str) else type(owner).__name__
            raise NotImplementedError(f"{whose} does not support {name}={value!r}. {SEE}")


def one_of(owner: Any, name: str, value: Any, *choices: Any) -> Any:
    """`value`, in lower case, if it is among the supported `choices`."""
    value = value.lower() if isinstance(value, str) else value
    if value not in choices:
        raise ValueError(
            f"{type(owner).__name__} does not support {name}={value!r}. Use one of "
            f"{', '.join(map(repr, choices))}."
        )
    return value


def rate_of(name: str, value: Any) -> float:
    """The share that a dropout drops."""
    return checked(name, value, below=1)


def refuse_others(owner: Any, arguments: dict[str, Any]) -> None:
    """Raise unless the keywords that are left over are Keras's, at their defaults."""
    for name, value in arguments.items():
        if name not in _DEFAULTS and not name.endswith("constraint"):
            whose = owner if isinstance(owner, str) else type(owner).__name__
            raise TypeError(f"{whose} does not support an argument called {name}. {SEE}")
        if not (isinstance(value, str | float | bool) and value == _DEFAULTS.get(name)):
            refuse(owner, **{name: value})

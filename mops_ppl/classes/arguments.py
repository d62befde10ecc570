"""Keep the arguments that a built-in class was made with, so that it can be rebuilt."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import numpy as np


def keeping_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor so that the outermost one leaves its arguments in `_given`."""

    @wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        outermost = "_given" not in vars(self)
        kept = vars(self).setdefault("_given", {})
        constructor(self, *args, **kwargs)
        if outermost:
            call, normal = (
                inspect.signature(constructor).bind(self, *args, **kwargs),
                self.normal_arguments(),
            )
            call.apply_defaults()
            for name, value in list(call.arguments.items())[1:]:
                kept[name] = None if name in normal else _as_data(value)

    return construct


def _as_data(value: Any) -> Any:
    """Copy arrays and containers, so that the caller's later changes do not reach them."""
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_data, value))
    return np.array(value) if hasattr(value, "__array__") and np.ndim(value) else value

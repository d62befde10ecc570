"""Send environments, classes and priors to another process, along with the user's own code.

What is packed here goes only to this program's workers, and is never stored.
"""

import importlib.metadata
import io
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logcdf, _logprob

# A CustomDist keeps its density in these tables, where pickling the model would leave it behind.
_TABLES = (_logprob, _logcdf, _support_point)


def pack(value: Any, what: str) -> bytes:
    """Serialise `value`. Code that is not installed goes along, so workers run this very code."""
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    try:
        pickler.dump(value)
        pickler.dump([(kind, registered_methods(kind)) for kind in pickler.distributions])
    except Exception as error:  # a `__reduce__` can raise anything
        raise ValueError(f"{what} cannot be sent to another process: {error}.") from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def unpack(packed: bytes) -> Any:
    """Return a new copy of what was packed."""
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    value = unpickler.load()
    for kind, methods in unpickler.load():
        for number, method in methods.items():
            _TABLES[number].register(kind, method)
    return value


def registered_methods(kind: type) -> dict[int, Callable[..., Any]]:
    """Return the functions that PyMC holds for a distribution's class."""
    return {n: table.registry[kind] for n, table in enumerate(_TABLES) if kind in table.registry}


@cache
def is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package, as against a loose file."""
    package = module.partition(".")[0]
    if package == "__main__" or package not in sys.modules:
        return False
    if package in sys.stdlib_module_names or package == "mops_ppl" or in_site_packages(package):
        return True
    return any(importlib.metadata.distributions(name=package))


def in_site_packages(package: str) -> bool:
    """Whether an imported package lies among the installed ones, where nobody edits it."""
    module = sys.modules[package]
    place = next(iter(getattr(module, "__path__", ())), getattr(module, "__file__", None))
    return place is None or not {"site-packages", "dist-packages"}.isdisjoint(Path(place).parts)


def is_importable(code: type | FunctionType) -> bool:
    """Whether a class or function is the one that an installed module holds under its name."""
    if not is_installed(code.__module__ or "__main__"):
        return False
    found = sys.modules.get(code.__module__)
    for name in code.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is code


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: list[ModuleType] = []
        self.distributions: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self._include(value.__name__)
        elif isinstance(value, type | FunctionType):
            self._include(value.__module__)
        if isinstance(value, type) and registered_methods(value) and not is_importable(value):
            self.distributions.append(value)
        return super().reducer_override(value)

    def _include(self, name: str) -> None:
        included = cloudpickle.list_registry_pickle_by_value()
        if name in sys.modules and name not in included and not is_installed(name):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.modules.append(sys.modules[name])

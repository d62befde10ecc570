"""Make a command start and end sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Hide what is imported from the garbage collector, which would scan it over and over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

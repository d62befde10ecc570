"""The CPU time of one call."""

import time


def timed(function, *args, **kwargs):
    """Return a call's CPU seconds in this process, and its result."""
    started = time.process_time()
    result = function(*args, **kwargs)
    return time.process_time() - started, result

"""Settings for the whole suite."""

import gc


def pytest_collection_finish():
    # What has been imported lives to the end, so later collections need not walk through it.
    gc.freeze()
    gc.set_threshold(20_000)

"""Spare a command the garbage collections that only walk what it has imported."""

import atexit
import gc
from functools import cache
from importlib import import_module
from types import ModuleType

_FULL_COLLECTION_THRESHOLD = 200  # Python's own is 10


def collect_less() -> None:
    """Make full collections rarer, and skip the one at exit. Young garbage goes as soon as before.

    This changes the whole process, so the Python API must not call it.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)


@cache
def import_for_good(name: str) -> ModuleType:
    """Import a module with no collections, and exempt all that exists by then from later ones.

    Call this before a model is loaded, or that model's memory would never be freed.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()

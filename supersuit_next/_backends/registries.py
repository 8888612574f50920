"""Carrying the caller's registered envs to a worker, so that `make(id)` works there too."""

import contextlib
import dataclasses
import pickle
import sys
import warnings
from functools import partial
from typing import Any

import gymnasium
import pettingzoo

from supersuit_next._util import pickling


def export_registries() -> bytes:
    """Each entry pickled apart, so that one that cannot travel does not stop the others."""
    exported = []
    for registry in _registries():
        entries = {}
        for name, spec in list(registry.items()):
            with contextlib.suppress(Exception):
                entries[name] = pickling.dumps(_deferred(portable(spec)))
        exported.append(entries)
    return pickle.dumps(exported)


def import_registries(exported: bytes | bytearray) -> None:
    """Register here what `export_registries` gave."""
    # An env package that is imported later registers its envs again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for registry, entries in zip(_registries(), pickle.loads(exported), strict=True):
        for name, data in entries.items():
            with contextlib.suppress(Exception):
                registry[name] = pickling.loads(data)


def portable(spec: Any) -> Any:
    """An entry that also works in a worker, whose `__main__` is not the user's script."""
    module, _, name = str(spec.entry_point).partition(":")
    if module == "__main__" and hasattr(sys.modules[module], name):
        return dataclasses.replace(spec, entry_point=getattr(sys.modules[module], name))
    return spec


def _deferred(spec: Any) -> Any:
    """Unpickling an entry point imports its package, which a worker may have no use for.

    Gymnasium reads the attributes of its entry points, so they stay as they are.
    """
    if isinstance(spec, pettingzoo.EnvSpec) and callable(spec.entry_point):
        entry_point = partial(_load_and_call, pickling.dumps(spec.entry_point))
        return dataclasses.replace(spec, entry_point=entry_point)
    return spec


def _load_and_call(pickled: bytes, /, **kwargs: Any) -> Any:
    return pickling.loads(pickled)(**kwargs)


def _registries() -> list[dict[str, Any]]:
    return [pettingzoo.parallel_registry, pettingzoo.aec_registry, gymnasium.registry]

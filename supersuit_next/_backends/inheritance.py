"""What a forked worker would inherit, and ours is sent as it starts.

That is the registered envs, so that `make(id)` works there too, and the patches to modules.
"""

import contextlib
import dataclasses
import pickle
import warnings
from functools import partial
from typing import Any

import gymnasium

from supersuit_next._backends.patches import Patches, export_patches
from supersuit_next._core import pickling
from supersuit_next._envs.registries import portable, registries


def export_inheritance() -> bytes:
    """Each entry is pickled apart, so that one that cannot travel does not stop the others."""
    exported = []
    for registry in registries():
        entries = {}
        for name, spec in list(registry.items()):
            with contextlib.suppress(Exception):
                entries[name] = pickling.dumps(_deferred(portable(spec)))
        exported.append(entries)
    return pickle.dumps((exported, export_patches()))


def import_inheritance(exported: bytes | bytearray) -> Patches:
    """In a worker: take over what `export_inheritance` gave."""
    # An env package that is imported later registers its envs again.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    tables, surveys = pickle.loads(exported)
    patches = Patches(surveys)
    for registry, entries in zip(registries(), tables, strict=True):
        for name, data in entries.items():
            with contextlib.suppress(Exception):
                registry[name] = pickling.loads(data)
    return patches


def _deferred(spec: Any) -> Any:
    """Unpickling an entry point imports its package, which a worker may have no use for.

    Gymnasium reads the attributes of its entry points, so they stay as they are.
    """
    if not isinstance(spec, gymnasium.envs.registration.EnvSpec) and callable(spec.entry_point):
        entry_point = partial(_load_and_call, pickling.dumps(spec.entry_point))
        return dataclasses.replace(spec, entry_point=entry_point)
    return spec


def _load_and_call(pickled: bytes, /, **kwargs: Any) -> Any:
    return pickling.loads(pickled)(**kwargs)

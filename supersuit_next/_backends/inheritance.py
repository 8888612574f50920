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

# Each worker has a core, so its libraries get one thread each, unless the user has set a number.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
    ),
    "1",
)


def export_inheritance() -> bytes:
    """The registered envs and the patches, as bytes for a worker.

    Each entry is pickled by itself, so that one that cannot be sent does not stop the others.
    """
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
    """The entry, with an entry point that is unpickled only when it is called.

    Unpickling it imports its package, which a worker may have no use for. Gymnasium's entries stay
    as they are, because it reads the attributes of their entry points.
    """
    if not isinstance(spec, gymnasium.envs.registration.EnvSpec) and callable(spec.entry_point):
        entry_point = partial(_load_and_call, pickling.dumps(spec.entry_point))
        return dataclasses.replace(spec, entry_point=entry_point)
    return spec


def _load_and_call(pickled: bytes, /, **kwargs: Any) -> Any:
    return pickling.loads(pickled)(**kwargs)

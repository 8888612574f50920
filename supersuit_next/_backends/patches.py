"""A script's patches to an env's classes and modules, which a new interpreter does not inherit.

The caller lists what those hold, and a worker compares the list with what it imported. A clone
brings the patches with it. A factory may well make them itself, and to wrap a method twice would be
as wrong as not at all, so there a worker only says what is still missing once the env is built.
"""

import contextlib
import importlib
import pickle
from collections.abc import Iterable
from functools import cache
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._backends.module_state import is_own_doing, is_state
from supersuit_next._backends.survey import (
    Place,
    Survey,
    is_code,
    is_installed,
    reach,
    survey,
    uses,
)
from supersuit_next._envs.batched import BatchedEnv
from supersuit_next._envs.layers import layers
from supersuit_next._util import pickling
from supersuit_next._util.errors import notify

# In a worker:
_callers: dict[str, dict[str, Survey]] = {}  # for each module that defines an env: all behind it
_imported: dict[Place, str | None] = {}  # what we had ourselves, before any factory was called


def export_survey() -> bytes:
    """What the modules behind every env class of this process hold, for `import_survey`."""
    kinds: list[type] = [ParallelEnv, AECEnv, gymnasium.Env, BatchedEnv]
    for kind in kinds:
        kinds += kind.__subclasses__()
    survey_of, uses_of = cache(survey), cache(uses)
    roots = {kind.__module__ for kind in kinds}
    return pickle.dumps({root: {m: survey_of(m) for m in reach([root], uses_of)} for root in roots})


def import_survey(exported: bytes) -> None:
    """In a worker: keep what `export_survey` gave, for `report_lost`."""
    _callers.update(pickle.loads(exported))


def note_imports() -> None:
    """In a worker that has its factories: look at what they have imported, before they run."""
    if not _imported:
        surveys = _behind(_callers).values()
        _imported.update({place: place.look() for each in surveys for place in each})


def report_lost(envs: Iterable[Any] | None) -> None:
    """In a worker: warn of the caller's patches that these envs lack, or with None that any do."""
    roots = _callers if envs is None else _roots(envs)
    if lost := _missing(_behind(roots), reach(roots)):
        notify(
            f"Your process has patched {', '.join(sorted(map(str, lost)))}, but a worker is a new "
            "interpreter, and its envs run without that. Pass a function that makes the patch and "
            "then builds the env, or an instance whose patches can be pickled."
        )


class Patches:
    """All that may be a patch to an env's code, to be made again beside its clones."""

    def __init__(self, env: Any) -> None:
        roots = self._roots = _roots([env])
        self._surveys = {module: survey(module) for module in reach(roots)}
        self._imports = [
            module
            for module, found in self._surveys.items()
            if module in roots or (found and not is_installed(module))
        ]
        self._values: dict[Place, bytes] = {}
        for place in (place for each in self._surveys.values() for place in each):
            with contextlib.suppress(Exception):  # `report_lost` tells of it
                self._values[place] = pickling.dumps(vars(place.holder())[place.name])

    def apply(self) -> None:
        """In a worker: make those that are missing."""
        for module in self._imports:
            with contextlib.suppress(ImportError):  # its classes then travel by value
                importlib.import_module(module)
        writers = reach(self._roots)  # as it is here, where no patch leads to the patcher's module
        for place in self._values.keys() & _missing(self._surveys, writers):
            if not is_state(place, writers):  # a flag must never be set without its cause
                with contextlib.suppress(Exception):
                    setattr(place.holder(), place.name, pickling.loads(self._values[place]))
        self._roots, self._imports, self._surveys = set(), [], {}


def _roots(envs: Iterable[Any]) -> set[str]:
    kinds = {type(layer) for env in envs for layer in layers(env)}
    return {base.__module__ for kind in kinds for base in kind.__mro__}


def _behind(roots: Iterable[str]) -> dict[str, Survey]:
    return {module: each for root in roots for module, each in _callers.get(root, {}).items()}


def _missing(surveys: dict[str, Survey], writers: list[str]) -> list[Place]:
    """The places, among those imported here, in which the caller has a patch that we lack."""
    return [
        place
        for each in surveys.values()
        for place, what in each.items()
        if _lacks(place, what) and not is_own_doing(place, what, writers)
    ]


def _lacks(place: Place, what: str) -> bool:
    before, now = _imported.get(place), place.look()
    if now is None or what in (before, now):
        return False
    # A factory that makes the patch itself has its own function for it, under another name.
    return not is_code(what) or before in (None, now)

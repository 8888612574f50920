"""Keeping users' pickles loadable when private code moves.

A pickle names the module of each class and function in it. Public classes therefore take the name
of the module that exports them, which never changes. Older pickles, and private classes inside any
pickle, name private modules. For each of those that is gone, `MovedModules` makes a module that
looks its names up where they are now.

When you move or rename something that a pickle may hold, add it to `_MODULES` or `_NAMES`. When
its instances gain an attribute, add it to `_NEW_ATTRIBUTES`.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from supersuit_next._core.agents import agents_in
from supersuit_next._preprocess.images import remap_is_exact
from supersuit_next._preprocess.stages import Stack

_PACKAGE = "supersuit_next"

# Each module that is gone, and where its names are now. "" is the package itself.
_MODULES = {
    "_api.constructors": "",
    "_api.policies.pool": "",
    "_api.policies.random": "",
    "_api.stepping": "",
    "_api.teams.env": "",
    "_api.teams.view": "",
    "_api.turn_based.env": "",
    "_api.turn_based.view": "",
    "_api.vector_env": "",
    "_checkpoints": "sb3",
    "_data.infos": "_core.infos",
    "_data.layout": "_core.layout",
    "_data.spaces": "_core.spaces",
    "_direct.check": "",
    "_envs.direct.check": "",
    "_envs.transforms.actions": "_preprocess.actions",
    "_envs.transforms.arrays": "_preprocess.arrays",
    "_envs.transforms.black_death": "_preprocess.black_death",
    "_envs.transforms.frame_skip": "_preprocess.frame_skip",
    "_envs.transforms.functions": "_preprocess.functions",
    "_envs.transforms.history": "_preprocess.history",
    "_envs.transforms.identity": "_preprocess.identity",
    "_envs.transforms.images": "_preprocess.images",
    "_envs.transforms.padding": "_preprocess.padding",
    "_envs.transforms.transform": "_preprocess.transform",
    "_envs.transforms.wrappers": "_preprocess.wrappers",
    "_errors": "_core.errors",
    "_frozen.policy": "",
    "_frozen.stages": "_preprocess.stages",
    "_infos": "_core.infos",
    "_teams.env": "",
    "_util.errors": "_core.errors",
    "_util.fingerprints": "",
    "_util.options": "",
    "_util.pickling": "_core.pickling",
    "_vector_env": "",
}

# The names of those modules that went elsewhere, or were renamed.
_NAMES = {
    "_api.vector_env:around": "_vector.vector_env:around",
    "_frozen.stages:Preprocessing": "_policies.frozen.stages:Preprocessing",
    "_util.fingerprints:check": "_resume.pickles:_env_alone",
}


def _known_agents(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"_known": frozenset(agents_in(getattr(attributes["env"], "possible_agents", ())))}


def _exact_remap(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"_remap_is_exact": remap_is_exact()}


# For classes of those modules: the attributes that an old instance lacks, from those that it has.
_NEW_ATTRIBUTES: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "_envs.transforms.black_death:BlackDeath": _known_agents,
    "_envs.transforms.frame_skip:FrameSkipAEC": _known_agents,
    "_envs.transforms.frame_skip:FrameSkipParallel": _known_agents,
    "_envs.transforms.images:ResizeBilinear": _exact_remap,
}

# The wrappers that did their own work in the release. For each: the class of the part that does it
# now, and the public attributes that move there. Any others are a subclass's, and stay.
_PARTS = {
    "FrameStackObservation": ("_frame_stack:_Stacker", "stack_size"),
    "NormalizeObservation": (
        "_normalize_observation:_ObservationScaler",
        "update_running_mean epsilon clip obs_rms",
    ),
    "NormalizeReward": (
        "_normalize_reward:_RewardScaler",
        "update_running_mean epsilon clip gamma return_rms accumulated_reward",
    ),
    "RecordEpisodeStatistics": (
        "_statistics:_Recorder",
        "stats_key episode_count return_queue length_queue time_queue episode_returns "
        "episode_lengths episode_start_times game_count game_return_queue game_length_queue "
        "team_return_queues",
    ),
}


def with_one_part(kind: type, old: dict[str, Any]) -> dict[str, Any]:
    """The attributes of such a wrapper, from those that the release pickled."""
    name = next(each.__name__ for each in kind.__mro__[::-1] if each.__name__ in _PARTS)
    (module, part_name), moved = _PARTS[name][0].split(":"), _PARTS[name][1].split()
    part = object.__new__(getattr(sys.modules[f"{_PACKAGE}.wrappers.{module}"], part_name))
    own = vars(part)
    if "update_running_mean" in moved:
        own["update_running_mean"] = True
    if name == "FrameStackObservation":
        own["_stage"] = Stack(old["_tree"], old["stack_size"], old["_before"])
    own |= {"_num_rows": old["_width"], "_num_copies": 1}  # only one copy could be pickled
    own |= {key: old[key] for key in old if key in moved or key.startswith("_")}
    return {key: old[key] for key in old if key not in moved} | {"by_team": {"": part}}


def use_public_names(module: str) -> None:
    """Have each class in the `__all__` of this module be pickled, and shown, as a member of it."""
    exporter = sys.modules[module]
    for name in exporter.__all__:
        if isinstance(kind := getattr(exporter, name), type):
            kind.__module__ = module


class MovedModules(MetaPathFinder, Loader):
    """Goes last on `sys.meta_path`, so Python asks it only for modules that do not exist."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # The packages above a module are gone too, and Python imports them first.
        if any(f"{_PACKAGE}.{old}.".startswith(f"{fullname}.") for old in _MODULES):
            return ModuleSpec(fullname, self, is_package=True)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_find, module.__name__.removeprefix(f"{_PACKAGE}."))


@cache
def _find(old_module: str, name: str) -> Any:
    """What now stands for a name of a module that is gone."""
    if name.startswith("__"):  # tools that look through `sys.modules` ask for such names
        raise AttributeError(name)
    old = f"{old_module}:{name}"
    module, new_name = _NAMES.get(old, f"{_MODULES.get(old_module, '')}:{name}").split(":")
    found = getattr(importlib.import_module(f"{_PACKAGE}.{module}".rstrip(".")), new_name)
    return _completing(found, old_module, name) if old in _NEW_ATTRIBUTES else found


def _completing(kind: type, old_module: str, name: str) -> type:
    """A subclass whose unpickled instances get their new attributes, and then become a `kind`."""

    def set_state(self: Any, attributes: dict[str, Any]) -> None:
        vars(self).update(_NEW_ATTRIBUTES[f"{old_module}:{name}"](attributes) | attributes)
        self.__class__ = kind

    members = {"__setstate__": set_state, "__module__": f"{_PACKAGE}.{old_module}"}
    return type(name, (kind,), members)


def _env_alone(inner_envs: Any, fingerprint: bytes, env: Any) -> Any:
    """The release pickled an env as a call that compared it with a fingerprint, and returned it."""
    return env

"""What is the same for every family about a real instance: its wrappers, and who refers to it."""

import gc
import sys
import weakref
from collections import Counter
from enum import Enum
from types import MethodType
from typing import Any

import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from supersuit_next._envs.building import Built
from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.route import class_name, find_route
from supersuit_next._fast.family import Family, Games
from supersuit_next._fast.padding import beneath_padding
from supersuit_next._fast.verify.audit import WRAPPERS, audit

_EDITABLE = (dict, list, set, np.ndarray)


def obstacle(family: Family, env: Any) -> str | None:
    """Why this env's wrappers or code keep it from being batched, if they do."""
    found, core = layers(env), beneath_padding(env)
    raw = found[-1]
    if core is not raw:
        if not family.turn_based and type(core) is not aec_to_parallel_wrapper:
            return f"batched stepping cannot see through {type(core).__name__}"
        if isinstance(route := find_route(core, force=True), str):
            return route
    if class_name(raw) not in family.classes:
        return f"{class_name(raw)} is not a verified env"
    if reason := audit(modules_relied_on(family, env)).reason:
        return reason
    for layer in found:
        for name, value in vars(layer).items():
            if callable(value) and hasattr(type(layer), name):
                return f"`{name}` has been replaced on its {type(layer).__name__}"
    return family.obstacle(core)


def modules_relied_on(family: Family, env: Any) -> tuple[str, ...]:
    """The code that a batch would replace: the env's own, and its PettingZoo wrappers'."""
    raw = layers(env)[-1]
    wrappers = () if beneath_padding(env) is raw else WRAPPERS
    return *wrappers, *family.classes[class_name(raw)]


def store(games: Games, slot: int, env: Any) -> None:
    """Make the env, wrappers and all, as it would be had it played the slot's game."""
    *wrappers, raw = layers(env)
    games.store(slot, raw)
    for wrapper in wrappers:
        if type(wrapper) is aec_to_parallel_wrapper:
            wrapper.agents = raw.agents[:]
        elif type(wrapper) is OrderEnforcingWrapper:
            wrapper._has_reset = wrapper._has_updated = True
        games.store_wrapper(slot, wrapper)


def load(games: Games, slot: int, env: Any, playing: list[Any]) -> str | None:
    """Put the env's game in the slot, or say why not. Its rows show the agents `playing`."""
    raw = layers(env)[-1]
    if playing and not playing == env.agents == raw.agents:
        return "its agents were changed during the game"
    return games.load(slot, raw)


def is_held(built: Built) -> bool:
    """Whether anything besides `built` refers to a part of its env.

    Such a reference could be used to watch or edit the game at any moment. So each part's
    references are counted, and compared with those that the other parts account for.
    """
    parts, inside = _parts(built)
    parts.append(object())  # nobody holds it, so it shows what counting itself adds
    outside = [sys.getrefcount(part) - inside[id(part)] for part in parts]
    return max(outside) > outside[-1] or any(map(weakref.getweakrefcount, parts))


def _parts(built: Built) -> tuple[list[Any], Counter[int]]:
    """The parts through which a game can be edited, and by id how often `built` refers to each.

    They are the env's layers, and all objects, containers and arrays inside the innermost.
    """
    found = layers(built.env)
    packages = {type(found[-1]).__module__.partition(".")[0], "pettingzoo", "supersuit_next"}
    # The class shares its metadata with every instance, and no game depends on it.
    metadata = getattr(found[-1], "metadata", None)

    def children(value: Any) -> list[Any]:
        """The objects that `value` refers to, of the kinds that may lead to the game."""
        if isinstance(value, np.ndarray):  # a view is edited through the array that it shows
            return [] if value.base is None else [value.base]
        if isinstance(value, memoryview):
            return [value.obj]
        return [
            child
            for child in gc.get_referents(value)
            if child is not metadata
            and not isinstance(child, Enum)
            and (
                isinstance(child, (*_EDITABLE, tuple, MethodType))
                or type(child).__module__.partition(".")[0] in packages
            )
        ]

    inside: Counter[int] = Counter()
    seen: dict[int, Any] = {}

    def walk(start: Any) -> None:
        todo = [] if id(start) in seen else [seen.setdefault(id(start), start)]
        while todo:
            for child in children(todo.pop()):
                inside[id(child)] += 1
                if id(child) not in seen:
                    todo.append(seen.setdefault(id(child), child))

    walk(found[-1])
    parts = {key: part for key, part in seen.items() if not isinstance(part, tuple)}
    walk(built)
    return list((parts | {id(layer): layer for layer in found}).values()), inside

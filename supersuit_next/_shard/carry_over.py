"""Saving the numbers and random generators that an env keeps from one game to the next.

Replaying the last game does not restore them: a count of episodes is an example. We look among the
attributes of the env and of the user's wrappers. We also look one level down, into each attribute
whose class comes from the same package as its owner's.
"""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from supersuit_next._envs.layers import layers

_NUMBERS = (bool, int, float, np.integer, np.floating)
_LIBRARY_WRAPPERS = ("supersuit_next.", "pettingzoo.utils.")


def numbers(env: Any) -> dict[str, Any]:
    """The env's numeric attributes, by a path such as `"world.steps"`."""
    return {path: value for path, _, _, value in _attributes(env) if isinstance(value, _NUMBERS)}


def save(env: Any, as_built: Mapping[str, Any]) -> dict[str, Any]:
    """The env's numbers and generator states, and the paths of the numbers that are unchanged.

    `as_built` is what `numbers` returned when the env was new.
    """
    values = numbers(env)
    unchanged = _unchanged(values, as_built)
    for path, _, _, value in _attributes(env):
        if isinstance(value, np.random.Generator):
            values[path] = dict(value.bit_generator.state)
        elif isinstance(value, np.random.RandomState):
            values[path] = value.get_state(legacy=False)
        elif type(value) is random.Random:
            values[path] = value.getstate()
    return {"values": values, "unchanged": unchanged}


def load(env: Any, as_built: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    """Give the env what `save` found, wherever it has such a number or generator.

    A number is left alone if it has not changed since construction, either in the saved env or in
    this one. It may be a port or a process id, which is right only in the env that made it.
    """
    values = saved["values"]
    constants = set(saved["unchanged"]).intersection(_unchanged(numbers(env), as_built))
    for path, holder, name, value in _attributes(env):
        if path not in values or path in constants:
            continue
        if isinstance(values[path], _NUMBERS):
            if value is None or isinstance(value, _NUMBERS):
                holder[name] = values[path]
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = values[path]
        elif isinstance(value, np.random.RandomState):
            value.set_state(values[path])
        elif type(value) is random.Random:
            value.setstate(values[path])


def _unchanged(values: Mapping[str, Any], as_built: Mapping[str, Any]) -> list[str]:
    return [path for path, value in values.items() if as_built.get(path) == value]


def _attributes(env: Any) -> Iterator[tuple[str, dict[str, Any], str, Any]]:
    """The path, the dict that holds it, the name and the value of each attribute."""
    found = layers(env)
    for depth, layer in enumerate(reversed(found)):
        module = type(layer).__module__
        if module.startswith(_LIBRARY_WRAPPERS):
            continue
        start, own = f"{depth}:" if depth else "", getattr(layer, "__dict__", {})
        holders = {start: own}
        for name, part in own.items():
            is_own = type(part).__module__.partition(".")[0] == module.partition(".")[0]
            if is_own and not any(part is each for each in found):
                holders[f"{start}{name}."] = getattr(part, "__dict__", {})
        for prefix, holder in holders.items():
            for name, value in list(holder.items()):
                yield prefix + name, holder, name, value

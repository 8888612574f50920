"""An env's numbers: the attributes that can be read and set without reaching into its game.

A number here is any immutable value, so also a flag, a string or None.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from supersuit_next._core.copying import IMMUTABLE
from supersuit_next._envs.layers import MISSING, layers


def stored_number(env: Any, name: str) -> Any:
    """The number that the innermost env keeps under this name, if no wrapper hides it.

    Otherwise it is `MISSING`. To read or set such a number runs none of the env's code.
    """
    *wrappers, raw = layers(env)
    value = vars(raw).get(name, MISSING)
    for wrapper in wrappers:
        if vars(wrapper).get(name, value) is not value or hasattr(type(wrapper), name):
            return MISSING
    return value if type(value) in IMMUTABLE else MISSING


def set_numbers(env: Any, numbers: Mapping[str, Any]) -> None:
    """Set each stored number on every layer that has it, as `set_attr` does."""
    for layer in layers(env) if numbers else ():
        attributes = vars(layer)
        attributes.update({name: value for name, value in numbers.items() if name in attributes})


@contextmanager
def numbers_set(env: Any, numbers: Mapping[str, Any]) -> Iterator[None]:
    """Set these stored numbers for the length of the block."""
    before = {name: vars(layers(env)[-1])[name] for name in numbers}
    try:
        set_numbers(env, numbers)
        yield
    finally:
        set_numbers(env, before)


def is_plain_data(value: Any) -> bool:
    """Whether a value has only numbers, arrays and containers, all of which `get_attr` copies."""
    todo, seen = [value], set()
    while todo:
        part = todo.pop()
        if type(part) in (list, tuple, dict):
            if id(part) not in seen:
                seen.add(id(part))
                todo += [*part, *part.values()] if type(part) is dict else part
        elif type(part) not in IMMUTABLE and (type(part) is not np.ndarray or part.dtype.hasobject):
            return False
    return True

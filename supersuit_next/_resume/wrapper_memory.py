"""Saving what a wrapper remembers between steps, when its code is not ours.

A wrapper that has `get_state` and `set_state` is asked. Of any other, the attributes that are
numbers, strings or arrays are saved. If it has anything else that might change, it is refused.
"""

import copy
import dis
import inspect
import time
from collections import deque
from collections.abc import Callable, Collection
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import vector as stock
from gymnasium.wrappers.utils import RunningMeanStd

from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.states import State, keeps_state

_CONSTANTS = (type, ModuleType, np.ufunc, np.dtype, Enum, PurePath, range)
# Gymnasium's wrappers keep their arguments and their scratch space under these names.
_GYMNASIUMS_SCRATCH = ("_saved_kwargs", "out", "same_out")


class Memory:
    """The state of one wrapper, apart from what the caller saves by other means.

    Args:
        wrapper: A vector wrapper of Gymnasium's kind, or of Stable-Baselines3's.
        is_covered: Whether the caller takes care of the attributes that a class sets.
        noun: What errors call it, if it is no wrapper but, say, a replay buffer.
        saved_apart: Other attributes that the caller takes care of.
    """

    def __init__(
        self,
        wrapper: Any,
        is_covered: Callable[[type], bool],
        noun: str = "wrapper",
        saved_apart: Collection[str] = (),
    ) -> None:
        self._wrapper, self._is_covered = wrapper, is_covered
        self._noun, self._saved_apart = noun, saved_apart
        self.name = type(wrapper).__name__

    def save(self) -> State:
        """Plain data, which need not be copies."""
        if keeps_state(self._wrapper):
            return {"get_state": self._wrapper.get_state()}
        variables = {name: self._saved(name, value) for name, value in self._variables().items()}
        return {"variables": variables}

    def has_variables(self) -> bool:
        """Whether it remembers anything, and has no `get_state` to say what."""
        return not keeps_state(self._wrapper) and bool(self._variables())

    def check(self, state: State) -> None:
        """Raise unless `load` could take it. A wrapper may gain `get_state`, but not lose it."""
        if "get_state" in state and not keeps_state(self._wrapper):
            raise VecEnvValueError(
                f"The state was saved by the get_state() of the {self._noun} {self.name}, which "
                "here lacks that or set_state(state). Give it both again. Nothing was changed."
            )

    def load(self, state: State) -> None:
        """Give the wrapper a copy of what `save` gave."""
        wrapper, state = self._wrapper, copy.deepcopy(state)
        if "get_state" in state:
            wrapper.set_state(state["get_state"])
            return
        if "variables" not in state:  # nothing is known, so the wrapper stays as it is
            return
        variables = state["variables"]
        for name in self._variables().keys() - variables.keys():
            if hasattr(type(wrapper), name):  # at the save, it still had its class's value
                del vars(wrapper)[name]
        for name, value in variables.items():
            if isinstance(value, dict):  # only a `RunningMeanStd` is saved as one
                if not isinstance(vars(wrapper).get(name), RunningMeanStd):
                    vars(wrapper)[name] = RunningMeanStd()  # type: ignore[no-untyped-call]
                vars(vars(wrapper)[name]).update(value)
            else:
                vars(wrapper)[name] = self._on_other_clock(name, value)

    def _variables(self) -> State:
        """The attributes that may change, and that nobody else saves."""
        kind = type(self._wrapper)
        if self._is_covered(kind):
            return {}
        covered = {name for base in filter(self._is_covered, kind.__mro__) for name in _sets(base)}
        covered.update(self._saved_apart)
        if any(map(_is_gymnasiums, kind.__mro__)):
            covered.update(_GYMNASIUMS_SCRATCH)
        own = {name: value for name, value in vars(self._wrapper).items() if name not in covered}
        return {name: x for name, x in own.items() if _is_data(x) or not self._is_constant(x)}

    def _saved(self, name: str, value: Any) -> Any:
        if isinstance(value, RunningMeanStd):
            return vars(value)
        if _is_data(value) or (type(value) is deque and all(map(_is_data, value))):
            return self._on_other_clock(name, value)
        give = "Use a wrapper from sn.wrappers, or give" if self._noun == "wrapper" else "Give"
        raise VecEnvTypeError(
            f"Cannot save the {self._noun} {self.name}, because its {name!r}, a "
            f"{type(value).__name__}, may remember something between steps. {give} it get_state() "
            "and set_state(state), in a subclass if need be. get_state returns what the "
            f"{self._noun} remembers as plain data, or None."
        )

    def _on_other_clock(self, name: str, value: Any) -> Any:
        """Turn Gymnasium's start times into ages, or back. Each process has a clock of its own."""
        timed = isinstance(self._wrapper, stock.RecordEpisodeStatistics)
        return time.perf_counter() - value if timed and name == "episode_start_times" else value

    def _is_constant(self, value: Any, seen: tuple[Any, ...] = ()) -> bool:
        """Whether it is a setting or code. A function is judged by the names that it uses."""
        if isinstance(value, gymnasium.Wrapper):  # `VectorizeTransform...` calls only its `func`
            parts = [getattr(value, "func", object())]
        elif isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        elif inspect.ismethod(value) or inspect.isbuiltin(value):
            parts = [value.__self__]
        elif inspect.isfunction(value) and not _is_gymnasiums(value):
            if _assigns_outside_itself(value):
                return False
            names = inspect.getclosurevars(value)
            parts = [
                *names.nonlocals.values(),
                *names.globals.values(),
                *(value.__defaults__ or ()),
            ]
        else:
            described = isinstance(value, gymnasium.Space | gymnasium.vector.VectorEnv)
            code = inspect.isroutine(value) or isinstance(value, _CONSTANTS)
            return described or code or value is self._wrapper or _is_data(value)
        seen += (value,)
        new = (part for part in parts if not any(part is each for each in seen))
        return all(self._is_constant(part, seen) for part in new)


def _is_data(value: Any) -> bool:
    if isinstance(value, np.generic) or type(value) is np.ndarray:
        return not value.dtype.hasobject
    if type(value) is tuple:
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _is_gymnasiums(code: Any) -> bool:
    """Whether the class or function is a part of one of Gymnasium's wrappers."""
    return str(code.__module__).startswith("gymnasium.wrappers.")


def _assigns_outside_itself(function: FunctionType) -> bool:
    """Whether it assigns to a name that it declares `global` or `nonlocal`."""
    return any(
        step.opname == "STORE_GLOBAL"
        or (step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars)
        for step in dis.get_instructions(function)
    )


def _sets(kind: type) -> set[str]:
    """The attributes that the methods of this class assign, as opposed to those of a subclass."""
    methods = filter(inspect.isfunction, vars(kind).values())
    steps = (step for method in methods for step in dis.get_instructions(method))
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}

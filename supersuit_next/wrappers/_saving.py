"""Saving and loading through a stack of vector wrappers, whoever wrote them."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from gymnasium.vector import VectorEnv

from supersuit_next._api.resumable import Resumable
from supersuit_next._util.errors import VecEnvTypeError, notify
from supersuit_next._util.states import State, capture, keeps_state, restore


class SavedWrapper:
    """What a wrapper of ours gives to a state: `_settings`, and the attributes in `_SAVED`."""

    _SAVED: tuple[str, ...] = ()

    def state_dict(self) -> dict[str, Any]:
        """The state of this wrapper and all inside it, as in `MultiAgentVecEnv.state_dict`."""
        return Layer(self).state_dict()

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> Any:
        """Go on from a `state_dict`, as `MultiAgentVecEnv.load_state_dict` does."""
        return Layer(self).load_state_dict(state, on_mismatch=on_mismatch)

    def _settings(self) -> State:
        """The arguments that change its results."""
        return {}

    def _before_saving(self) -> None:
        """Raise if it cannot be saved now."""

    def _before_loading(self) -> None:
        """The env has been loaded, and the wrapper is about to be."""


class Layer(Resumable):
    """Saves and loads any vector wrapper, and all that is inside it.

    Loaded observations go out through each wrapper's own `reset`, as that alone knows all that it
    does to them. To one of ours it looks like a reset of no copy, which changes no statistics.
    """

    def __init__(self, wrapper: Any) -> None:
        self._wrapper, self._asked = wrapper, keeps_state(wrapper)
        self._ours = wrapper if isinstance(wrapper, SavedWrapper) else SavedWrapper()

    def settings(self) -> State:
        """Those of the wrapper alone."""
        # Through the class, since a user's subclass may have an attribute of that name.
        return {**type(self._ours)._settings(self._ours), "get_state": self._asked}

    def identity(self, inner: State, settings: State) -> State:
        """That of what is inside, with this wrapper added. It comes before any save or load."""
        kind = type(self._wrapper)
        if not (self._asked or kind.__module__.startswith("supersuit_next.")):
            notify(
                f"A state holds nothing of the wrapper {kind.__module__}.{kind.__name__} itself. "
                "If it remembers anything between steps, a resumed run will differ. Use one from "
                "sn.wrappers, or give it get_state() and set_state(state)."
            )
        names = [*inner.get("the wrappers", ()), kind.__name__]
        where = f"in wrapper {len(names)}, {kind.__name__},"
        own = {f"{name} {where}": value for name, value in settings.items()}
        return {**inner, "the wrappers": names, **own}

    def own_state(self) -> State:
        """That of the wrapper alone."""
        self._ours._before_saving()
        users = self._wrapper.get_state() if self._asked else None
        return {"attributes": capture(self._ours), "get_state": users}

    @contextmanager
    def loading(self, state: State) -> Iterator[None]:
        """Take what `own_state` gave, for a block in which the observations pass through."""
        if self._asked:
            self._wrapper.set_state(copy.deepcopy(state["get_state"]))
        self._ours._before_loading()
        restore(self._ours, state["attributes"])
        yield
        if self._asked:  # again, since it may have taken that for the start of new games
            self._wrapper.set_state(state["get_state"])

    def _identity(self) -> State:
        return self.identity(as_resumable(self._wrapper.env)._identity(), self.settings())

    def _state(self) -> State:
        return {"env": as_resumable(self._wrapper.env)._state(), "wrapper": self.own_state()}

    def _load(self, state: State, *, truncate: bool) -> Any:
        wrapper, inner = self._wrapper, self._wrapper.env
        wrapper.env = _Loaded(inner, as_resumable(inner)._load(state["env"], truncate=truncate))
        try:
            with self.loading(state["wrapper"]):
                return wrapper.reset()
        finally:
            wrapper.env = inner


class _Loaded:
    """Stands for an env that has just been loaded. Its `reset` only gives that result again."""

    def __init__(self, env: Any, result: Any) -> None:
        self._env, self._result = env, result

    def __getattr__(self, name: str) -> Any:
        if name in ("step", "step_async", "send"):
            raise VecEnvTypeError(
                "A wrapper steps the env inside its reset(), which would take the loaded games "
                "past the point at which they were saved. Move that code into the env itself."
            )
        return getattr(self._env, name)

    def reset(self, **arguments: Any) -> Any:
        return self._result


def as_resumable(env: VectorEnv[Any, Any, Any]) -> Resumable:
    """What saves and loads a vector env of ours, under any wrappers."""
    return env if isinstance(env, Resumable) else Layer(env)

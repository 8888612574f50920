"""Saving and loading through a stack of vector wrappers, whoever wrote them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import HumanRendering

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.states import State, capture, keeps_state, restore
from supersuit_next._vector.interface import is_resumable
from supersuit_next._vector.resumable import Resumable
from supersuit_next.wrappers._memory import Memory


class SavedWrapper:
    """What a wrapper of ours gives to a state: `_settings`, and the attributes in `_SAVED`."""

    _SAVED: tuple[str, ...] = ()
    _inner_observations: Any = None  # the last, if they came from someone else's wrapper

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
    Another may take it for a real reset, and give other observations than it last did. So whoever
    steps such a wrapper keeps those, and passes them here as `observations` to be saved.
    """

    def __init__(self, wrapper: Any, observations: Any = None) -> None:
        self._wrapper, self._observations = wrapper, observations
        self._ours = wrapper if isinstance(wrapper, SavedWrapper) else SavedWrapper()
        self._memory = Memory(wrapper, _is_covered)

    def settings(self) -> State:
        """Those of the wrapper alone."""
        # Through the class, since a user's subclass may have an attribute of that name.
        return {**type(self._ours)._settings(self._ours), "get_state": keeps_state(self._wrapper)}

    def identity(self, inner: State, settings: State) -> State:
        """That of what is inside, with this wrapper added."""
        kind = type(self._wrapper)
        names = [*inner.get("the wrappers", ()), kind.__name__]
        where = f"in wrapper {len(names)}, {kind.__name__},"
        own = {f"{name} {where}": value for name, value in settings.items()}
        return {**inner, "the wrappers": names, **own}

    def own_state(self) -> State:
        """That of the wrapper alone."""
        self._ours._before_saving()
        return {"attributes": capture(self._ours), **self._memory.save()}

    @contextmanager
    def loading(self, state: State) -> Iterator[None]:
        """Take what `own_state` gave, for a block in which the observations pass through."""
        self._memory.load(state)
        self._ours._before_loading()
        restore(self._ours, state["attributes"])
        yield
        self._memory.load(state)  # again, since it may have taken that for the start of new games

    @property
    def _inner(self) -> Resumable:
        return as_resumable(self._wrapper.env, self._ours._inner_observations)

    def _layers(self) -> list[Any]:
        return [self._wrapper, *self._inner._layers()]

    def _identity(self) -> State:
        return self.identity(self._inner._identity(), self.settings())

    def _state(self) -> State:
        inner = self._inner._state()
        return {"env": inner, "wrapper": self.own_state(), "observations": self._observations}

    def _load(self, state: State, *, truncate: bool) -> Any:
        wrapper, inner = self._wrapper, self._wrapper.env
        wrapper.env = _Loaded(inner, self._inner._load(state["env"], truncate=truncate))
        try:
            with self.loading(state["wrapper"]):
                observations, infos = wrapper.reset()
        finally:
            wrapper.env = inner
        saved = state.get("observations")
        return observations if saved is None else saved, infos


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


def as_resumable(env: VectorEnv[Any, Any, Any], observations: Any = None) -> Resumable:
    """What saves and loads a vector env of ours, under any wrappers. See `Layer` for the rest."""
    return env if isinstance(env, Resumable) else Layer(env, observations)


def must_keep_observations(env: VectorEnv[Any, Any, Any]) -> bool:
    """Whether whoever steps `env` must keep its last observations, for `as_resumable`."""
    return not isinstance(env, Resumable | SavedWrapper) and is_resumable(env.unwrapped)


def _is_covered(kind: type) -> bool:
    """Our classes list what is to be saved, and these two of Gymnasium's have nothing to save."""
    return kind.__module__.startswith("supersuit_next.") or kind in (VectorWrapper, HumanRendering)

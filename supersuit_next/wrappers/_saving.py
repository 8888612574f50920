"""Saving and loading through a stack of vector wrappers, whoever wrote them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import HumanRendering

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.states import State, keeps_state
from supersuit_next._vector.protocol import handle_of, is_ours
from supersuit_next._vector.resumable import Resumable
from supersuit_next.wrappers._memory import Memory


class Saved:
    """What a wrapper of ours, or its part for one team, gives to a state."""

    def _settings(self) -> State:
        """The arguments that change its results."""
        return {}

    def _save_attributes(self) -> State:
        """What it remembers between steps, as plain data."""
        return {}

    def _load_attributes(self, saved: State) -> None:
        """Take what `_save_attributes` gave."""


class SavedWrapper(Saved):
    """A wrapper of ours, which saves and loads all that is inside it too."""

    _inner_observations: Any = None  # the last, if they came from someone else's wrapper

    def state_dict(self) -> dict[str, Any]:
        """The state of this wrapper and all inside it, as in `MultiAgentVecEnv.state_dict`."""
        return Layer(self).state_dict()

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> Any:
        """Go on from a `state_dict`, as `MultiAgentVecEnv.load_state_dict` does."""
        return Layer(self).load_state_dict(state, on_mismatch=on_mismatch)

    def _saved_name(self) -> str:
        """What a state calls it."""
        return type(self).__name__

    def _team_parts(self) -> Mapping[str, Saved]:
        """Its parts by team, if it has teams and each is saved apart."""
        return {}

    def _before_saving(self) -> None:
        """Raise if it cannot be saved now."""

    def _after_loading(self) -> None:
        """A load has ended, well or not."""


class _Unit:
    """Saves one wrapper or one part, without what is inside it."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._ours = owner, owner if isinstance(owner, Saved) else Saved()
        self._memory = Memory(owner, _is_covered)

    def settings(self) -> State:
        # Through the class, since a user's subclass may have an attribute of that name.
        return {**type(self._ours)._settings(self._ours), "get_state": keeps_state(self._owner)}

    def save(self) -> State:
        return {"attributes": self._ours._save_attributes(), **self._memory.save()}

    @contextmanager
    def loading(self, state: State) -> Iterator[None]:
        """Take what `save` gave, for a block in which the observations pass through."""
        self._memory.load(state)
        self._ours._load_attributes(state["attributes"])
        yield
        self._memory.load(state)  # again, since it may have taken that for the start of new games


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
        self._teams = {team: _Unit(part) for team, part in self._ours._team_parts().items()}
        # A wrapper of ours with a part for each team has nothing else to save.
        self._own = None if self._teams and _is_covered(type(wrapper)) else _Unit(wrapper)

    @property
    def _inner(self) -> Resumable:
        return as_resumable(self._wrapper.env, self._ours._inner_observations)

    def _layers(self) -> list[Any]:
        return [self._wrapper, *self._inner._layers()]

    def _identity(self) -> State:
        inner, wrapper = self._inner._identity(), self._wrapper
        name = wrapper._saved_name() if wrapper is self._ours else type(wrapper).__name__
        names = [*inner.get("the wrappers", ()), name]
        settings = self._own.settings() if self._own else {}
        for team, unit in self._teams.items():
            settings |= {f"{team}'s {key}": value for key, value in unit.settings().items()}
        own = {f"{key} in wrapper {len(names)}, {name},": value for key, value in settings.items()}
        return {**inner, "the wrappers": names, **own}

    def _state(self) -> State:
        inner = self._inner._state()
        self._ours._before_saving()
        return {
            "env": inner,
            "wrapper": self._own and self._own.save(),
            "teams": {team: unit.save() for team, unit in self._teams.items()},
            "observations": self._observations,
        }

    def _load(self, state: State, *, truncate: bool) -> Any:
        wrapper, inner = self._wrapper, self._wrapper.env
        loaded = _Loaded(inner, self._inner._load(state["env"], truncate=truncate))
        with ExitStack() as stack:
            stack.callback(self._ours._after_loading)
            stack.callback(setattr, wrapper, "env", inner)
            wrapper.env = loaded
            if self._own:
                stack.enter_context(self._own.loading(state["wrapper"]))
            for team, unit in self._teams.items():
                stack.enter_context(unit.loading(state["teams"][team]))
            observations, infos = wrapper.reset()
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
    is_foreign = not isinstance(env, Resumable | SavedWrapper)
    return is_foreign and is_ours(env) and handle_of(env).settings.resumable


def _is_covered(kind: type) -> bool:
    """Our classes list what is to be saved, and these two of Gymnasium's have nothing to save."""
    return f"{kind.__module__}.".startswith("supersuit_next.") or kind in (
        VectorWrapper,
        HumanRendering,
    )

"""`state_dict` and `load_state_dict`, for a vector env and the wrappers around it."""

# ruff: noqa: SLF001  (the methods that save are hidden from users, and not from this module)

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Literal

from gymnasium import Space
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import HumanRendering

from supersuit_next._core.arguments import choose
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.stacks import vector_layers
from supersuit_next._core.states import State, damaged, require_like, require_same
from supersuit_next._resume import fields, version_1, version_2
from supersuit_next._resume.engine import ResumableEngine
from supersuit_next._resume.envelope import STATE, pack, refusing_damage, unpack
from supersuit_next._resume.wrapper_memory import Memory

_TREE_PER_COPY = 256 << 10  # bytes of JSON, for a copy's options, edits and `get_state`


class Resumable:
    """What can be saved in mid-game, if the vector env was made with `resumable=True`."""

    __slots__ = ()

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here in another process, on any backend.

        Call it between steps, on the outermost wrapper, view or adapter. It changes no later
        result. The dict holds only strings, an int and bytes, so `pickle` and `torch.save` can
        store it, and `torch.load(weights_only=True)` can read it.
        """
        return SavedStack(self).state_dict()

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> Any:
        """Go on from a `state_dict`, in place of `reset`, and return what `reset` does.

        Each game under way is played again from its seed and its actions, and checked against what
        was saved. An env that has `get_state()` and `set_state(state)` is asked instead.

        Args:
            state: From a vector env that was made and wrapped in the same way.
            on_mismatch: What to do about a game that does not replay. `"truncate"` ends it at the
                next step, as a restart does.

        Raises:
            ValueError: The state is damaged, too new, or another env's, and nothing has changed.
                Or a game does not replay, and the copies need another load or a `reset`.
        """
        return SavedStack(self).load_state_dict(state, on_mismatch=on_mismatch)

    def _identity(self) -> State:
        """What must be equal where a state is saved and loaded, under names fit for an error."""
        raise NotImplementedError

    def _state(self) -> State:
        """Plain data, which need not be copies."""
        raise NotImplementedError

    def _load(self, state: State, *, truncate: bool) -> Any:
        """Take what `_state` gave, and return what `reset` does."""
        raise NotImplementedError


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
        return SavedStack(self).state_dict()

    def load_state_dict(
        self, state: dict[str, Any], *, on_mismatch: Literal["raise", "truncate"] = "raise"
    ) -> Any:
        """Go on from a `state_dict`, as `MultiAgentVecEnv.load_state_dict` does."""
        return SavedStack(self).load_state_dict(state, on_mismatch=on_mismatch)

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


class SavedStack:
    """Saves and loads a vector env of ours under any wrappers, whoever wrote them.

    Args:
        observations: The last that `envs` gave, if `must_keep_observations` asks for them.
    """

    def __init__(self, envs: Any, observations: Any = None) -> None:
        *outside_in, self._env = vector_layers(envs)
        self.engine: ResumableEngine = self._env._engine
        self._wrappers: list[_Wrapper] = []  # innermost first
        for wrapper in outside_in:
            self._wrappers.insert(0, _Wrapper(wrapper, observations))
            observations = self._wrappers[0].ours._inner_observations
        self._layers = [self._env, *reversed(outside_in)]

    def state_dict(self) -> State:
        """As `Resumable.state_dict`."""
        saved = {
            "identity": self._identity(),
            "env": self._env._state(),
            "wrappers": [wrapper.save() for wrapper in self._wrappers],
            "generators": [*map(_generators, self._layers)],
        }
        fields.check_before_saving(fields.State, saved, self._env.num_copies)
        return pack(STATE, saved)

    def load_state_dict(self, state: State, *, on_mismatch: str) -> Any:
        """As `Resumable.load_state_dict`."""
        truncate = choose("on_mismatch", on_mismatch, ("raise", "truncate")) == "truncate"
        saved = self.unpacked(state)
        with self.engine.loading(), refusing_damage():
            result = self._env._load(saved["env"], truncate=truncate)
            for wrapper, own in zip(self._wrappers, saved["wrappers"], strict=True):
                result = wrapper.load(own, result)
            for layer, generators in zip(self._layers, saved["generators"], strict=True):
                _set_generators(layer, generators)
        return result

    def unpacked(self, state: State) -> Any:
        """The content of a state, or an error unless it fits. Nothing is loaded."""
        identity = self._identity()
        # Version 1 was compressed however well, so the size of this env sets the limit too.
        extra_tree = _TREE_PER_COPY * self._env.num_copies + 3 * len(repr(identity))
        return unpack(STATE, state, partial(self._read, identity), extra_tree)

    def _identity(self) -> State:
        identity: State = self._env._identity()
        if self._wrappers:
            identity["the wrappers"] = [wrapper.name for wrapper in self._wrappers]
        for number, wrapper in enumerate(self._wrappers, start=1):
            for key, value in wrapper.settings().items():
                identity[f"{key} in wrapper {number}, {wrapper.name},"] = value
        return identity

    def _read(self, identity: State, saved: Any, version: int) -> Any:
        """The state in its present form, or an error unless it fits. Nothing is loaded."""
        if version == 1:
            memories = [part.memory for each in self._wrappers for part in each.parts.values()]
            saved = version_1.state(saved, identity, self.engine, memories)
        require_same(saved["identity"], identity)
        if version <= 2:
            saved = version_2.state(saved)
        fields.check(fields.State, saved, self._env.num_copies)
        self.engine.check(fields.engine_part(saved["env"]))
        for wrapper, own in zip(self._wrappers, saved["wrappers"], strict=True):
            wrapper.check(own)
        return saved


def must_keep_observations(envs: Any) -> bool:
    """Whether whoever steps `envs` must keep its last observations, for `SavedStack`.

    In a load, someone else's wrapper may give other observations than it last did.
    """
    *_, base = vector_layers(envs)
    is_foreign = not isinstance(envs, Resumable | SavedWrapper)
    return is_foreign and isinstance(base, Resumable) and SavedStack(base).engine.settings.resumable


class _Part:
    """One thing that is saved: a wrapper itself, or its part for one team."""

    def __init__(self, owner: Any) -> None:
        self.ours = owner if isinstance(owner, Saved) else Saved()
        self.memory = Memory(owner, _is_covered)


class _Wrapper:
    """Saves and loads one wrapper, without what is inside it."""

    def __init__(self, wrapper: Any, observations: Any) -> None:
        self._wrapper, self._observations = wrapper, observations
        self.ours = wrapper if isinstance(wrapper, SavedWrapper) else SavedWrapper()
        self.name = wrapper._saved_name() if wrapper is self.ours else type(wrapper).__name__
        teams = {team: _Part(part) for team, part in self.ours._team_parts().items()}
        self.parts: dict[str | None, _Part] = {}
        if not (teams and _is_covered(type(wrapper))):  # else its teams' parts are all that it has
            self.parts[None] = _Part(wrapper)
        self.parts.update(teams.items())

    def settings(self) -> State:
        return {
            key if team is None else f"{team}'s {key}": value
            for team, part in self.parts.items()
            # Through the class, since a user's subclass may have an attribute of that name.
            for key, value in type(part.ours)._settings(part.ours).items()
        }

    def save(self) -> State:
        self.ours._before_saving()
        parts = {
            team: {"attributes": part.ours._save_attributes(), "memory": part.memory.save()}
            for team, part in self.parts.items()
        }
        return {"parts": parts, "observations": self._observations}

    def check(self, saved: State) -> None:
        """Raise unless `load` could take it."""
        for team, own in saved["parts"].items():
            attributes = self.parts[team].ours._save_attributes()
            if own["attributes"].keys() != attributes.keys():
                raise damaged(f"the part of {self.name} is that of another wrapper")
            require_like(attributes, own["attributes"])
            self.parts[team].memory.check(own["memory"])
        if not saved["parts"].keys() >= self.parts.keys() - {None} or not saved["parts"]:
            raise damaged(f"a part of {self.name} is missing")

    def load(self, saved: State, inner_result: Any) -> Any:
        """Take what `save` gave, and pass on the result of loading what is inside the wrapper.

        That goes through the wrapper's own `reset`, which alone knows all that it does to
        observations. To one of ours it looks like a reset of no copy, so no statistics change.
        """
        wrapper, inner = self._wrapper, self._wrapper.env
        parts = [(self.parts[team], own) for team, own in saved["parts"].items()]
        try:
            wrapper.env = _Loaded(inner, inner_result)
            for part, own in parts:
                part.memory.load(own["memory"])
                part.ours._load_attributes(own["attributes"])
            observations, infos = wrapper.reset()
            for part, own in parts:  # again, since it may have taken that for a real reset
                part.memory.load(own["memory"])
        finally:
            object.__setattr__(wrapper, "env", inner)  # Ctrl-C could land in its `__setattr__`
            self.ours._after_loading()
        return observations if saved["observations"] is None else saved["observations"], infos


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


def _is_covered(kind: type) -> bool:
    """Our classes save their own attributes, and these two of Gymnasium's have none to save."""
    is_ours = kind.__module__.partition(".")[0] == "supersuit_next"
    return is_ours or kind in (VectorWrapper, HumanRendering)


def _generators(layer: Any) -> dict[str, list[Any]]:
    """The state of each generator of the layer's spaces, and of a vector env's own `np_random`.

    Spaces and generators are made on first use. Those that do not exist yet are left so.
    """
    names = [name for name, value in vars(layer).items() if isinstance(value, Space)]
    if isinstance(layer, Resumable) and "_np_random" in vars(layer):
        names.append("np_random")  # which is also that of every wrapper around it
    return {
        name: [x._np_random and x._np_random.bit_generator.state for x in _owners(layer, name)]
        for name in names
    }


def _set_generators(layer: Any, generators: dict[str, list[Any]]) -> None:
    for name, states in generators.items():
        for part, state in zip(_owners(layer, name), states, strict=False):
            if state is not None:
                part.np_random.bit_generator.state = state


def _owners(layer: Any, name: str) -> list[Any]:
    """The objects whose generators are saved under that name."""
    return [layer] if name == "np_random" else [*_parts(getattr(layer, name, None))]


def _parts(value: Any) -> Iterator[Space[Any]]:
    """A space and all the spaces inside it."""
    if isinstance(value, Space):
        yield value
        value = vars(value)
    if isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(each)

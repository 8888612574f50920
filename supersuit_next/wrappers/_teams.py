"""Wrapping an env of teams, with an ordinary wrapper for each team."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from gymnasium import spaces
from numpy.typing import ArrayLike

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvAttributeError, VecEnvTypeError
from supersuit_next._core.files import FilePath
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.states import State
from supersuit_next._vector import interface
from supersuit_next._vector.resumable import Resumable
from supersuit_next._vector.selection import by_team
from supersuit_next._vector.teams import ReadyTeams, TeamsResult, TeamsVecEnv
from supersuit_next._vector.vector_env import Seed
from supersuit_next.wrappers._base import MultiAgentVecWrapper
from supersuit_next.wrappers._running import Normalizer, load_statistics, save_statistics
from supersuit_next.wrappers._saving import Layer

_BYPASSED = ("reset", "step", "step_async", "step_wait", "send", "recv", "close", "close_extras")


class TeamsWrapper(Resumable):
    """A `TeamsVecEnv` in which each team has a wrapper, and so statistics, of its own.

    Given an env of teams, the statistics, stacking and normalising wrappers return one of these. It
    offers all that the env does but `view`. An attribute of the wrappers, such as `obs_rms`, reads
    as a dict by team. Set it to such a dict, with every team, or to one value for all.

    Args:
        env: What `make_teams` gave, bare or in other `TeamsWrapper`s.
        wrapper: A `MultiAgentVecWrapper` that works through its two hooks alone.
        *args: What it takes after the env.
        **kwargs: Likewise.

    Attributes:
        env: As given.
        unwrapped: The `TeamsVecEnv` under all the wrappers.
        by_team: Each team's wrapper, which cannot be stepped alone.
    """

    __slots__ = ("by_team", "env", "unwrapped")

    def __init__(
        self,
        env: TeamsVecEnv | TeamsWrapper,
        wrapper: Callable[..., MultiAgentVecWrapper],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if not isinstance(env, TeamsVecEnv | TeamsWrapper):
            raise VecEnvTypeError(
                f"TeamsWrapper wraps what make_teams gives, but got {brief(env)}. Give any other "
                "vector env to the wrapper itself."
            )
        self.env = env
        self.unwrapped: TeamsVecEnv = env if isinstance(env, TeamsVecEnv) else env.unwrapped
        inner = interface.team_parts(env) if isinstance(env, TeamsVecEnv) else env.by_team
        self.by_team: dict[str, MultiAgentVecWrapper] = {
            team: _checked(wrapper(rows, *args, **kwargs), rows) for team, rows in inner.items()
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self._first).__name__} for each team, {self.env!r}>"

    def __getattr__(self, name: str) -> Any:
        if name == "view":
            raise VecEnvAttributeError(
                "A view would bypass the wrappers. Make it with unwrapped.view, and wrap that."
            )
        if not name.startswith("_") and name not in self.__slots__:
            if hasattr(type(self.unwrapped), name) or name in vars(self.unwrapped):
                return getattr(self.unwrapped, name)
            if hasattr(self._first, name):
                return {team: getattr(layer, name) for team, layer in self.by_team.items()}
        raise VecEnvAttributeError(
            f"Neither this wrapper nor the env of teams has an attribute {name!r}. Read an inner "
            "wrapper's from that wrapper, and a copy's with get_attr."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in TeamsWrapper.__slots__:
            return super().__setattr__(name, value)
        teams, values = list(self.by_team), [value] * len(self.by_team)
        # A dict is one value for all only where a dict belongs, as in a Dict space's `obs_rms`.
        nests = isinstance(getattr(self._first, name, None), Mapping)
        if isinstance(value, Mapping) and not (nests and value.keys().isdisjoint(teams)):
            values = by_team(name, value, teams)
        for layer, own in zip(self.by_team.values(), values, strict=True):
            setattr(layer, name, own)

    @property
    def single_observation_space(self) -> spaces.Dict:
        """The observation space of one row of each team."""
        return spaces.Dict([(t, w.single_observation_space) for t, w in self.by_team.items()])

    @property
    def observation_space(self) -> spaces.Dict:
        """The space of each team's batch of observations."""
        return spaces.Dict([(t, w.observation_space) for t, w in self.by_team.items()])

    def reset(
        self, *, seed: Seed = None, options: ResetOptions = None
    ) -> tuple[dict[str, Any], dict[str, InfoBatch]]:
        """Reset the env, or some of its copies, as `TeamsVecEnv.reset` does."""
        following = all(layer._following() for layer in self.by_team.values())
        return self._follow_reset(self.env.reset(seed=seed, options=options), following)

    def step(self, actions: Mapping[str, Any]) -> TeamsResult:
        """Step every copy, as `TeamsVecEnv.step` does."""
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Mapping[str, Any]) -> None:
        """Start a step."""
        self._inner().step_async(actions)

    def step_wait(self) -> TeamsResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        result: TeamsResult = self._through(
            self._inner().step_wait(),
            lambda layer, own: layer._follow(own, slice(None), slice(None)),
        )
        return result

    def send(self, actions: Mapping[str, Any], rows: Mapping[str, ArrayLike] | None = None) -> None:
        """Start a step of some copies, as `TeamsVecEnv.send` does."""
        self._inner().send(actions, rows)

    def recv(self, num_copies: int | None = None) -> ReadyTeams:
        """Wait for the first copies to finish their steps, as `TeamsVecEnv.recv` does."""
        ready = self._inner().recv(num_copies)
        return ReadyTeams(*self._through(ready, lambda w, own: w._follow_ready(own[:-1], own[-1])))

    def save(self, path: FilePath) -> None:
        """Write all teams' running statistics to one file. `by_team[team].save` writes one's."""
        save_statistics(self._normalizers(), path)

    def load(self, path: FilePath) -> None:
        """Take all teams' running statistics from a file that `save` wrote, or none."""
        load_statistics(self._normalizers(), path)

    @property
    def _first(self) -> MultiAgentVecWrapper:
        return next(iter(self.by_team.values()))

    def _layers(self) -> list[Any]:
        return self.env._layers()

    def _identity(self) -> State:
        by_team = {team: Layer(layer).settings() for team, layer in self.by_team.items()}
        settings = {f"{t}'s {name}": x for t, own in by_team.items() for name, x in own.items()}
        return Layer(self._first).identity(self.env._identity(), settings)

    def _state(self) -> State:
        inner, layers = self.env._state(), self.by_team.items()
        return {"env": inner, "teams": {team: Layer(each).own_state() for team, each in layers}}

    def _load(self, state: State, *, truncate: bool) -> Any:
        result = self.env._load(state["env"], truncate=truncate)
        with ExitStack() as stack:
            for team, layer in self.by_team.items():
                stack.enter_context(Layer(layer).loading(state["teams"][team]))
            return self._follow_reset(result, following=True)

    def _follow_reset(
        self, result: Any, following: bool
    ) -> tuple[dict[str, Any], dict[str, InfoBatch]]:
        observations, infos = self._through(
            result, lambda layer, own: layer._follow_reset(own[0], own[1], following)
        )
        return observations, infos

    def _inner(self) -> TeamsVecEnv | TeamsWrapper:
        for layer in self.by_team.values():
            layer._require_reset()
        return self.env

    def _through(
        self,
        result: Iterable[Mapping[str, Any]],
        follow: Callable[[MultiAgentVecWrapper, list[Any]], tuple[Any, ...]],
    ) -> Any:
        """A tuple of dicts by team, with each team's part put through its wrapper."""
        parts = [follow(w, [each[team] for each in result]) for team, w in self.by_team.items()]
        return tuple(dict(zip(self.by_team, x, strict=True)) for x in zip(*parts, strict=True))

    def _normalizers(self) -> dict[str, Normalizer]:
        named: dict[str, Normalizer] = {}
        for team, layer in self.by_team.items():
            if not isinstance(layer, Normalizer):
                raise VecEnvTypeError(
                    f"{type(layer).__name__} has no running statistics. Call save and load on each "
                    "normalising wrapper itself."
                )
            named[f"{team}/"] = layer
        return named


class TakesTeams(MultiAgentVecWrapper):
    """A wrapper that, given an env of teams, makes a `TeamsWrapper` in its place."""

    if not TYPE_CHECKING:  # a type checker would take the result for an instance of the class

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            # A user's subclass may have its own use for an env of teams, such as to make a view.
            env = args[0] if args else kwargs.get("env")
            if isinstance(env, TeamsVecEnv | TeamsWrapper) and cls.__module__.startswith(
                __package__
            ):
                rest = {name: value for name, value in kwargs.items() if name != "env"}
                return TeamsWrapper(env, cls, *args[1:], **rest)
            return super().__new__(cls)


def _checked(layer: Any, rows: Any) -> MultiAgentVecWrapper:
    kind = type(layer)
    if not isinstance(layer, MultiAgentVecWrapper) or layer.env is not rows:
        raise VecEnvTypeError(
            f"Expected one MultiAgentVecWrapper for each team, got {brief(layer)}. Give each "
            "wrapper a TeamsWrapper of its own, and put any other kind on a view."
        )
    for name in _BYPASSED:
        if getattr(kind, name) is not getattr(MultiAgentVecWrapper, name):
            raise VecEnvTypeError(
                f"On an env of teams only the hooks of {kind.__name__} would run, and not its "
                f"{name}(). Wrap a view of one team instead."
            )
    return layer

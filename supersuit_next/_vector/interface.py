"""All that wrappers, adapters and `evaluate` may ask of a vector env besides its public names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from supersuit_next._core.layout import TeamRule, Unification
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._policies.players import Policy
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._shard import queries
from supersuit_next._vector.copies import Copies, CopyAccess
from supersuit_next._vector.seat_view import SeatView, Unplayed
from supersuit_next._vector.team_view import TeamView
from supersuit_next._vector.teams import TeamPart, TeamsVecEnv
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next._vector.view import View


@singledispatch
def unadapted(envs: object) -> Any:
    """The vector env inside an adapter, for a use that goes round its `step`; else `envs` itself.

    Each adapter registers here, and refuses if its `step` or `reset` is not its own.
    """
    return envs


def team_parts(teams: TeamsVecEnv) -> dict[str, TeamPart]:
    """For each team, a vector env that only describes its rows."""
    return teams._named(teams._parts)


def default_teams(envs: MultiAgentVecEnv) -> TeamRule | None:
    """The rule for a caller who gives none: the rows of one side are all in that team."""
    if isinstance(envs, SeatView):
        return str
    if isinstance(envs, TeamView | TeamPart):
        return dict.fromkeys(envs.possible_agents, envs.team)
    return None


def result_count(envs: MultiAgentVecEnv) -> int:
    """How many times its copies have given a result, to anyone."""
    return envs._batcher.calls


def unobserved(envs: MultiAgentVecEnv) -> NDArray[np.bool_]:
    """A view, by row: whether its agent finished on its last step with no last observation."""
    return envs._buffers.teams[envs._team].unobserved


def cut_short(envs: CopyAccess) -> list[int]:
    """The copies that the last call did not step, because their envs had been lost."""
    return envs._batcher.cut_short


def game_seeds(envs: CopyAccess) -> list[int | None]:
    """For each copy: the seed that replays its latest game, or None if there is no such seed."""
    return envs.seeds if envs._engine.settings.reseed_episodes else [None] * envs.num_copies


def unplayed(envs: MultiAgentVecEnv) -> list[Unplayed]:
    """The games that ended in the last call before a seat's view had had a move in them."""
    return envs._unplayed if isinstance(envs, SeatView) else []


def policy_rows(envs: MultiAgentVecEnv) -> NDArray[np.intp] | None:
    """Which rows of a `policy_runner` its rows now are. None is all, as they always are."""
    return envs._learner_rows() if isinstance(envs, SeatView) else None


def info_keys(envs: MultiAgentVecEnv) -> tuple[str, ...]:
    """The keys of the last infos, before any wrapper added to them."""
    return envs._batcher.info_keys[envs._team]


def returns_views(envs: MultiAgentVecEnv) -> bool:
    """Whether it was made with `copy=False`."""
    return not envs._engine.settings.copy


def is_resumable(envs: object) -> bool:
    """Whether it is a vector env of ours that was made with `resumable=True`."""
    return isinstance(envs, CopyAccess) and envs._engine.settings.resumable


def frames(envs: MultiAgentVecEnv, copies: Copies) -> tuple[Any, ...]:
    """One frame for each chosen copy."""
    return envs._apply("render", queries.render, copies)


def film(envs: MultiAgentVecEnv, owner: object, copies: frozenset[int]) -> None:
    """Keep a `last_frame` for these copies, in place of those that `owner` last named."""
    envs._engine.film(owner, copies)


def last_frame(envs: MultiAgentVecEnv, copy: int) -> Any:
    """How a filmed copy looked when the last step ended its game, before any autoreset."""
    if isinstance(frame := envs._engine.last_frames[copy], Exception):
        raise frame
    return frame


def has_attribute(envs: MultiAgentVecEnv, name: str) -> bool:
    """Whether every copy has the attribute."""
    return all(envs._apply(f"look for {name}", partial(queries.has_attribute, name)))


def rows_wrapped(envs: MultiAgentVecEnv, wrapper_class: type) -> list[bool]:
    """For each row: whether its copy has a layer of that class."""
    # The class goes by name, because to load one of SB3's a worker would import torch.
    name = wrapper_class.__module__, wrapper_class.__name__
    by_copy = envs._apply("look for a wrapper", partial(queries.has_layer, name))
    return [by_copy[copy] for copy in envs.row_copies]


def look(envs: MultiAgentVecEnv, query: Callable[[int, Any], Any]) -> tuple[Any, ...]:
    """What `query(copy, env)`, which changes nothing, gives beside each copy."""
    return envs._apply("look at the copies", query)


def is_edited(envs: MultiAgentVecEnv) -> bool:
    """Whether `set_attr` or `call` has changed a copy on a worker."""
    return envs._engine.is_edited


def local_env(envs: MultiAgentVecEnv, copy: int) -> Any:
    """The copy's env as its factory made it, or None if it is on a worker."""
    shard = envs._engine.local
    return shard.source(copy) if shard else None


def policy_runner(
    envs: MultiAgentVecEnv,
    policy: Policy,
    shown: VectorEnv[Any, Any, Any],
    deterministic: bool,
    top: object,
) -> PolicyRunner:
    """A runner for its rows, which have the spaces of the wrapper `shown`.

    `top` is the outermost of the user's wrappers and adapters that they come through, if any.
    """
    team = replace(
        envs._engine.layout.teams[envs._team],
        observation=SpaceTree(shown.single_observation_space),
        action=SpaceTree(shown.single_action_space),
    )
    name = f"the policy of team {team.name!r}" if team.name else "the policy"
    return PolicyRunner(
        policy, envs._engine, team, deterministic=deterministic, name=name, shown_by=top
    )


def unification(envs: object) -> tuple[Unification, str] | None:
    """What `pad` and `agent_id` do in a bare vector env of ours, and whose rows it has."""
    if not isinstance(envs, CopyAccess):
        return None
    team = envs._team if isinstance(envs, MultiAgentVecEnv) else 0
    return envs._engine.spec.unification, envs._engine.layout.teams[team].name


def opponent_returns(envs: MultiAgentVecEnv) -> dict[str, NDArray[np.float64]]:
    """For each side that a view's opponents play: its return in each copy, if autoreset is off."""
    return envs._opponent_returns() if isinstance(envs, View) else {}


def seat_returns(envs: MultiAgentVecEnv) -> NDArray[np.float64] | None:
    """For a seat's view: the learner's return in each copy, added up as its opponents' are."""
    return envs._returns_after(0) if isinstance(envs, SeatView) else None


@contextmanager
def autoreset_suspended(envs: CopyAccess) -> Iterator[None]:
    """Act as in DISABLED mode, starting with every copy finished. A reset must follow."""
    try:
        with envs._engine.autoreset_suspended():
            envs.metadata["autoreset_mode"] = envs.autoreset_mode
            yield
    finally:
        envs.metadata["autoreset_mode"] = envs.autoreset_mode

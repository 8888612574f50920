"""From what a factory made to an env that is ready to be stepped, and its description."""

from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core.agents import agents_in
from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import Agent, CopySpec, Unification, group_agents
from supersuit_next._envs.batched import CopyOfBatch
from supersuit_next._envs.from_gymnasium import NamedAgents, as_parallel
from supersuit_next._envs.layers import find_attribute, layers
from supersuit_next._envs.smac import FromSmac, has_smacs_interface
from supersuit_next._envs.state_space import state_space
from supersuit_next._preprocess.actions import ReplaceNan
from supersuit_next._preprocess.functions import MapAction
from supersuit_next._preprocess.history import DelayObservation
from supersuit_next._preprocess.plan import Plan, apply_plan, make_plan, pads_in
from supersuit_next._preprocess.wrappers import reset_if_spaces_need_it, runs

# The options that shape a copy. Only these travel to where it is built.
BUILD_OPTIONS = ("teams", "pad", "agent_id", "with_state", "direct", "split_agents")


class Built(NamedTuple):
    """A copy that has been built."""

    source: Any  # the env as the factory made it
    env: Any  # with the wrappers that the options ask for
    driver: Any  # what `reset` and `step` are called on: `env`, until a shard picks a fast path
    plan: Plan  # what `pad` and `agent_id` do in `env`
    spec: CopySpec
    direct: bool | None  # the option

    @property
    def innermost(self) -> Any:
        """The env inside all wrappers."""
        return layers(self.source)[-1]


@singledispatch
def unwrap(made: object) -> tuple[Any, dict[str, Any]]:
    """The env in what a factory made, and the options that come with it.

    A class that a factory may return in place of an env, as a one-copy vector env, registers here.
    """
    return made, {}


def check_kind(env: Any, origin: str, *, turn_based: bool = False) -> None:
    """Raise unless `env` is a kind of env that can be a copy. `origin` says where it came from."""
    if turn_based and not isinstance(env, AECEnv):
        raise VecEnvTypeError(
            f"{origin} is {brief(env)}, but make_turn_based expected a pettingzoo.AECEnv, such as "
            "connect_four_v3.env() makes. For an env in RLlib's style, add split_agents=True. For "
            "a parallel or Gymnasium env, use make_vec. The factory of a BatchedEnv must have a "
            "num_copies argument with no default."
        )
    if not turn_based and isinstance(env, AECEnv):
        raise VecEnvTypeError(
            f"{origin} is a turn-based (AEC) env, {env}, but expected a parallel one. Use "
            "make_turn_based, or the env's parallel_env() if it has one."
        )
    if not (isinstance(env, ParallelEnv | AECEnv | gymnasium.Env) or has_smacs_interface(env)):
        raise VecEnvTypeError(
            f"{origin} is {brief(env)}, but expected a pettingzoo.ParallelEnv, a gymnasium.Env, an "
            "env like SMAC's or a one-copy vector env of this library. A BatchedEnv goes to "
            "make_vec, and its factory must have a num_copies argument with no default."
        )


def prepare(copy: int, source: Any, inherited: dict[str, Any], options: Mapping[str, Any]) -> Built:
    """Wrap and describe an env as the options ask. Those `inherited` came with it from `unwrap`."""
    options = {**inherited, **options}
    env: Any = source
    batched = isinstance(source, CopyOfBatch)
    if has_smacs_interface(source):
        env = as_parallel(FromSmac(source), split=True)
    elif _is_gymnasiums(source):
        env = as_parallel(source, split=bool(options.get("split_agents")))
    elif not batched:
        reset_if_spaces_need_it(source)
    agents = tuple(agents_in(getattr(env, "possible_agents", ())))
    if not agents or len(set(agents)) != len(agents):
        raise VecEnvValueError(
            f"Copy {copy}: expected possible_agents to list each agent once, got {list(agents)}. "
            "Set it in the env's constructor: every agent that can appear needs a row."
        )
    teams = group_agents(agents, options.get("teams"))
    state = state_space(copy, env, infer=not batched) if options.get("with_state") else None
    own = _both_spaces(copy, bare := env, agents)
    unification = Unification(*own, teams, bool(options.get("pad")), bool(options.get("agent_id")))
    plan = make_plan(unification)
    env = apply_plan(env, plan)
    metadata = dict(find_attribute(env, "metadata", None) or {})
    observations, actions = own if env is bare else _both_spaces(copy, env, agents)
    spec = CopySpec(
        name=str(metadata.get("name") or type(layers(source)[-1]).__name__),
        agents=agents,
        teams=teams,
        observation_spaces=observations,
        action_spaces=actions,
        unification=unification._replace(pad=bool(pads_in(plan))),
        state_space=state,
        render_mode=find_attribute(env, "render_mode", None),
        metadata=metadata,
        options=inherited,
        replaces_nan=any(map(_replaces_nan, layers(source))),
        observed_masks_mislead=any(
            runs(layer, MapAction) or runs(layer, DelayObservation) for layer in layers(source)
        ),
        batched=batched,
        lockstep=batched and bool(find_attribute(source, "lockstep", False)),
        turn_based=isinstance(source, AECEnv),
        may_wait=isinstance(bare, NamedAgents),
    )
    return Built(source, env, env, plan, spec, None if batched else options.get("direct"))


def _is_gymnasiums(env: Any) -> bool:
    """Whether it keeps Gymnasium's API. For a class of both kinds, its spaces decide."""
    by_agent = isinstance(env, ParallelEnv | AECEnv) and callable(env.observation_space)
    return isinstance(env, gymnasium.Env) and not by_agent


def _both_spaces(
    copy: int, env: Any, agents: tuple[Agent, ...]
) -> tuple[dict[Agent, Space[Any]], dict[Agent, Space[Any]]]:
    observations = _spaces(copy, "observation_space", env.observation_space, agents)
    return observations, _spaces(copy, "action_space", env.action_space, agents)


def _spaces(
    copy: int, name: str, space_of: Callable[[Agent], Any], agents: tuple[Agent, ...]
) -> dict[Agent, Space[Any]]:
    """Each agent's space. Equal neighbours share one object, which is then sent only once."""
    spaces = {}
    previous = None
    for agent in agents:
        space = space_of(agent)
        if not isinstance(space, Space):
            raise VecEnvTypeError(
                f"Copy {copy}: expected {name}({agent!r}) to be a Gymnasium space, got "
                f"{brief(space)}."
            )
        if previous is None or (space is not previous and space != previous):
            previous = space
        spaces[agent] = previous
    return spaces


def _replaces_nan(layer: Any) -> bool:
    """Whether it is one of our wrappers for that, or PettingZoo's, which older versions lack."""
    kind = type(layer)
    theirs = kind.__module__.startswith("pettingzoo.") and kind.__name__.startswith("Nan")
    return theirs or runs(layer, ReplaceNan)

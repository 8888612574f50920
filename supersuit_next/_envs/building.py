"""From a factory to an env that is ready to be stepped, and its description."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import singledispatch
from typing import Any, NamedTuple

import gymnasium
from gymnasium import Space
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core.agents import agents_in
from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import (
    VecEnvError,
    VecEnvMemoryError,
    VecEnvTypeError,
    VecEnvValueError,
    env_error,
)
from supersuit_next._core.layout import Agent, CopySpec, Unification, group_agents
from supersuit_next._envs.batched import CopyOfBatch
from supersuit_next._envs.factories import BatchFactory, Factory, Repeatable, TurnBasedFactory
from supersuit_next._envs.from_gymnasium import as_parallel
from supersuit_next._envs.layers import find_attribute, layers
from supersuit_next._envs.state_space import state_space
from supersuit_next._fast.direct.driver import direct_driver
from supersuit_next._fast.direct.turns import turns_of
from supersuit_next._fast.mpe2 import instances
from supersuit_next._preprocess.actions import ReplaceNan
from supersuit_next._preprocess.plan import PaddedAgents, apply_plan, make_plan
from supersuit_next._preprocess.wrappers import reset_if_spaces_need_it, runs

# The options that shape a copy. Only these travel to where it is built.
BUILD_OPTIONS = ("teams", "pad", "agent_id", "with_state", "direct", "split_agents")


class Built(NamedTuple):
    """A copy that has been built."""

    source: Any  # the env as the factory made it
    env: Any  # with the wrappers that the options ask for
    driver: Any  # what `reset` and `step` are called on: `env`, or a quicker way in
    padder: PaddedAgents | None
    spec: CopySpec
    direct: bool | None  # the option
    remake: Callable[[int], "Built"] | None = None  # if this is a spare: makes a copy's own

    @property
    def innermost(self) -> Any:
        """The env inside all wrappers."""
        return layers(self.source)[-1]

    @property
    def may_batch(self) -> bool:
        """Whether it is a kind of env that has batched code of ours, and is allowed that."""
        return self.direct is not False and instances.is_mpe2(self.innermost)


class BuiltCopies(dict[int, Built]):
    """The envs that one process holds, by copy.

    The copies of a `BatchedEnv` share one entry. So do mpe2 copies that would all be equal, whose
    games need no instances: theirs is a spare, which can show any one game for a moment.
    """

    def __init__(self) -> None:
        self._copy_by_env_id: dict[int, int] = {}
        self._left_garbage = False

    def add(self, copies: Sequence[int], factory: Factory, options: Mapping[str, Any]) -> None:
        """Build the first of `copies`, which all have this factory. The rest too, if they share."""
        built = self[copies[0]] = self._make(copies, factory, options)
        spared = len(copies) > 1 and isinstance(factory, Repeatable) and built.may_batch
        if spared and not (instances.obstacle(built.env) or instances.unsupported(built.innermost)):
            built = built._replace(remake=lambda copy: self._make([copy], factory, options))
        if built.remake or built.spec.batched:
            self.update(dict.fromkeys(copies, built))

    def unshared(self, copy: int) -> Built:
        """The copy's own env, which is built now if it has had only a spare."""
        if (spare := self[copy]).remake is not None:
            built = spare.remake(copy)
            instances.take_after(built.innermost, spare.innermost)
            self[copy] = built
        return self[copy]

    def collect_garbage(self) -> None:
        """Free the one-copy vector envs that factories made, which still refer to their envs."""
        if self._left_garbage:
            self._left_garbage = False
            gc.collect()

    def close(self, copies: Iterable[int], beat: Callable[[int], object]) -> dict[int, VecEnvError]:
        """Close and forget those of the copies that exist, and return the errors."""
        errors: dict[int, VecEnvError] = {}
        users = Counter(map(id, self.values()))
        for copy in filter(self.__contains__, copies):
            beat(copy)
            users[id(built := self.pop(copy))] -= 1
            try:
                if not users[id(built)]:
                    find_attribute(built.source, "close")()
            except Exception as error:
                errors[copy] = env_error(copy, "close()", error)
        return errors

    def _make(self, copies: Sequence[int], factory: Factory, options: Mapping[str, Any]) -> Built:
        """Call the factory, and wrap and describe its env as the options ask."""
        copy, batched = copies[0], isinstance(factory, BatchFactory)
        try:
            made = factory(num_copies=len(copies)) if batched else factory()
        except MemoryError as error:
            raise VecEnvMemoryError(
                f"Memory ran out while copy {copy} was built, with {len(self)} in its process "
                f"({error!r}). Use fewer copies, or raise the limit."
            ) from error
        except Exception as error:
            raise env_error(copy, "its constructor", error) from error
        source, inherited = (CopyOfBatch(made, [*copies]), {}) if batched else unwrap(made)
        self._left_garbage |= source is not made
        check_kind(source, f"Copy {copy}", turn_based=isinstance(factory, TurnBasedFactory))
        innermost = layers(source)[-1]
        other = self._copy_by_env_id.get(id(innermost), -1)
        if other in self and self[other].innermost is innermost:
            raise VecEnvValueError(
                f"Copies {other} and {copy} are the same env object. Make the factory build a new "
                "env on each call, or have one env cloned by make_vec or concat_vec_envs_v1."
            )
        self._copy_by_env_id[id(innermost)] = copy
        try:
            return _build(copy, source, inherited, options)
        except Exception as error:
            with suppress(Exception):
                find_attribute(source, "close")()
            if isinstance(error, VecEnvError):
                raise
            raise env_error(copy, "describing its agents and spaces", error) from error


@singledispatch
def unwrap(made: object) -> tuple[Any, dict[str, Any]]:
    """The env in what a factory made, and the options that come with it.

    A class whose instances may stand for an env, as a one-copy vector env does, registers here.
    """
    return made, {}


def check_kind(env: Any, origin: str, *, turn_based: bool = False) -> None:
    """Raise unless `env` is a kind of env that can be a copy. `origin` says where it came from."""
    if turn_based and not isinstance(env, AECEnv):
        raise VecEnvTypeError(
            f"{origin} is {brief(env)}, but make_turn_based expected a pettingzoo.AECEnv, such as "
            "connect_four_v3.env() makes. For a parallel or Gymnasium env, use make_vec."
        )
    if not turn_based and isinstance(env, AECEnv):
        raise VecEnvTypeError(
            f"{origin} is a turn-based (AEC) env, {env}, but expected a parallel one. Use "
            "make_turn_based, or the env's parallel_env() if it has one."
        )
    if not isinstance(env, ParallelEnv | AECEnv | gymnasium.Env):
        raise VecEnvTypeError(
            f"{origin} is {brief(env)}, but expected a pettingzoo.ParallelEnv, a gymnasium.Env or "
            "a one-copy vector env of this library. A BatchedEnv goes to make_vec, and its "
            "factory must have a num_copies argument with no default."
        )


def _build(copy: int, source: Any, inherited: dict[str, Any], options: Mapping[str, Any]) -> Built:
    options = {**inherited, **options}
    env: Any = source
    batched = isinstance(source, CopyOfBatch)
    if _is_gymnasiums(source):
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
    env, padder = apply_plan(env, make_plan(unification))
    metadata = dict(find_attribute(env, "metadata", None) or {})
    observations, actions = own if env is bare else _both_spaces(copy, env, agents)
    spec = CopySpec(
        name=str(metadata.get("name") or type(layers(source)[-1]).__name__),
        agents=agents,
        teams=teams,
        observation_spaces=observations,
        action_spaces=actions,
        unification=unification._replace(pad=padder is not None),
        state_space=state,
        render_mode=find_attribute(env, "render_mode", None),
        metadata=metadata,
        options=inherited,
        replaces_nan=any(map(_replaces_nan, layers(source))),
        batched=batched,
        lockstep=batched and bool(find_attribute(source, "lockstep", False)),
        turn_based=isinstance(source, AECEnv),
    )
    direct = None if batched else options.get("direct")
    driver = turns_of(env, direct) if spec.turn_based else direct_driver(env, direct)
    return Built(source, env, driver, padder, spec, direct)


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

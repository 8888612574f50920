"""A Gymnasium env as a parallel env: whole, as one agent, or split into the agents in it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from pettingzoo import ParallelEnv

from supersuit_next._core.agents import ALL, agents_in, without_all
from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.spaces import MASK_KEYS
from supersuit_next._core.states import State
from supersuit_next._envs import smac

Gym = gymnasium.Env[Any, Any]
SpacePair = tuple[Space[Any], Space[Any]]  # of the observations, and of the actions

_AGENT = "agent_0"
_SPLIT_IT = "For a row per agent, use make_vec(env, split_agents=True)."


class FromGymnasium(ParallelEnv[Any, Any, Any]):
    """The base of the adapters below.

    Attributes:
        agents: Those that get an action.
        waiting: Those that are in the game, but sit out the next step.
        pays_the_fallen: Whether one reward for all also goes to those that have finished.
        lists_everyone: Whether `agents` never changes, so that it is no sign of a respawn.
    """

    waiting: Sequence[Any] = ()
    lists_everyone = False
    pays_the_fallen = False

    def __init__(self, env: Gym, spaces_by_agent: Mapping[Any, SpacePair]) -> None:
        self.env, self._spaces = env, spaces_by_agent
        self.possible_agents = list(spaces_by_agent)
        self.agents = list(spaces_by_agent)

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._spaces[agent][0]

    def action_space(self, agent: Any) -> Space[Any]:
        return self._spaces[agent][1]

    def render(self) -> Any:
        return self.env.render()

    def state(self) -> Any:
        return self._global_state.read()

    @property
    def state_space(self) -> Any:
        """The space of a state in SMAC's style, or None. The env's own attribute outranks this."""
        return self._global_state.space

    @cached_property
    def _global_state(self) -> smac.GlobalState:
        return smac.GlobalState(self.env)

    def close(self) -> None:
        self.env.close()

    def save(self) -> State:
        """The adapter's own record of the game, which the env's `get_state` does not include."""
        return {}

    def load(self, state: State) -> None:
        """Restore what `save` returned."""

    def _with_masks(self, infos: Any, places: Mapping[Any, int]) -> Any:
        """The infos, with each agent's part of SMAC's `avail_actions` as its action mask.

        `places` says where each agent's is in a sequence that has them all.
        """
        if not isinstance(infos, dict) or not infos:
            return infos
        first = next(iter(infos.values()))
        if smac.MASK_INFO not in infos and not (type(first) is dict and smac.MASK_INFO in first):
            return infos
        with_masks = dict(infos)
        for agent in self.possible_agents:
            own = infos.get(agent) or {}
            mask: Any = own.get(smac.MASK_INFO, infos.get(smac.MASK_INFO))
            if isinstance(mask, Mapping):
                mask = mask.get(agent)
            elif _is_collection(mask) and 0 < len(mask) == len(places) and np.ndim(mask[0]):
                mask = mask[places[agent]]
            if mask is not None and not any(key in infos or key in own for key in MASK_KEYS):
                mask = smac.own_choices(mask, self.action_space(agent))
                with_masks[agent] = {**own, MASK_KEYS[0]: mask}
        return with_masks


def as_parallel(env: Gym, *, split: bool) -> FromGymnasium:
    """The env with a row for each of its agents if `split`, and else with one."""
    if isinstance(env, smac.FromSmac):
        return NumberedAgents(env, _spaces_by_place(env))
    if not split:
        return OneAgent(env)
    if by_name := _spaces_by_name(env):
        return NamedAgents(env, by_name)
    if by_place := _spaces_by_place(env):
        return NumberedAgents(env, by_place)
    raise VecEnvValueError(
        "split_agents=True needs an entry per agent in both spaces: two Tuples of one length, or "
        "two Dicts with the same keys, or RLlib's possible_agents with a space for each. This env "
        f"observes {brief(getattr(env, 'observation_space', None))} and takes "
        f"{brief(getattr(env, 'action_space', None))}. Leave the option out to make it one row."
    )


class OneAgent(FromGymnasium):
    """Puts each result under `"agent_0"`. A malformed result is left for the shard to refuse."""

    def __init__(self, env: Gym) -> None:
        self._could_split = False
        with suppress(Exception):  # RLlib's names may mean anything on an env with one agent
            self._could_split = bool(_spaces_by_name(env) or _spaces_by_place(env))
        if self._could_split and getattr(env, "observation_space", None) is None:
            raise VecEnvValueError(f"The env has spaces only for each of its agents. {_SPLIT_IT}")
        super().__init__(env, {_AGENT: (env.observation_space, env.action_space)})

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        by_name = _has_length(result, 2) and isinstance(result[0], Mapping)
        if self._could_split and by_name and not isinstance(self.env.observation_space, Mapping):
            raise VecEnvValueError(f"the env observes each of its agents apart. {_SPLIT_IT}")
        return self._by_agent(result)

    def step(self, actions: dict[Any, Any]) -> Any:
        result: Any = self.env.step(actions[_AGENT])
        if self._could_split and _has_length(result, 5):
            _, reward, *flags, _ = result
            # A list of one value can be a reward, but not a flag, since even `[False]` is true.
            several = any(_is_collection(each) and len(each) > 1 for each in (reward, *flags))
            if several or any(isinstance(each, Mapping | list | tuple) for each in flags):
                raise VecEnvValueError(
                    "expected one reward and two bools from an env that is one row, got "
                    f"{brief(reward)}, {brief(flags[0])} and {brief(flags[1])}. {_SPLIT_IT}"
                )
        return self._by_agent(result)

    @staticmethod
    def _by_agent(result: Any) -> Any:
        return tuple({_AGENT: part} for part in result) if isinstance(result, tuple) else result


class NumberedAgents(FromGymnasium):
    """An env with Tuple spaces, whose entries become `"agent_0"`, `"agent_1"` and so on.

    The env needs a whole tuple of actions, so an agent that has finished gets a padding action.
    """

    lists_everyone = True

    def __init__(self, env: Gym, spaces_by_agent: Mapping[Any, SpacePair]) -> None:
        super().__init__(env, spaces_by_agent)
        self._places = {agent: place for place, agent in enumerate(self.agents)}
        # SMAC's trainers pass a list of Python's ints, and SMAClite takes nothing else.
        discrete = all(isinstance(space, spaces.Discrete) for _, space in spaces_by_agent.values())
        self._takes_ints = discrete and any(hasattr(env.unwrapped, x) for x in smac.MASK_METHODS)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        if not _has_length(result, 2):
            return result
        self._playing = self.agents
        return self._each("observations", result[0]), self._infos(result[1])

    def step(self, actions: dict[Any, Any]) -> Any:
        joint = tuple(actions[agent] for agent in self.agents)
        result: Any = self.env.step([*map(int, joint)] if self._takes_ints else joint)
        if not _has_length(result, 5):
            return result
        observations, rewards, *flags, infos = result
        terminated, truncated = (self._each("flags", each, one_for=self.agents) for each in flags)
        were_playing = self._playing
        self._playing = [a for a in self.agents if not (terminated[a] or truncated[a])]
        paid = self.agents if self.pays_the_fallen else were_playing + self._playing
        rewards = self._each("rewards", rewards, one_for=paid)
        observations = self._each("observations", observations)
        return observations, rewards, terminated, truncated, self._infos(infos)

    def save(self) -> State:
        return {"playing": self._playing}

    def load(self, state: State) -> None:
        self._playing = state["playing"]

    def _each(self, what: str, values: Any, one_for: list[Any] | None = None) -> dict[Any, Any]:
        """A sequence as a dict by agent. A single value goes to each of `one_for`."""
        count = len(self.agents)
        if _is_collection(values) and not isinstance(values, Mapping):
            if len(values) == count:
                return dict(zip(self.agents, values, strict=True))
            if len(values) == 1 and one_for is not None:
                return dict.fromkeys(one_for, values[0])
        elif one_for is not None and not isinstance(values, Mapping):
            return dict.fromkeys(one_for, values)
        raise VecEnvValueError(
            f"expected the {what} as a sequence of {count}, like the Tuple spaces, got "
            f"{brief(values)}. Return one for each agent."
        )

    def _infos(self, infos: Any) -> Any:
        if isinstance(infos, list | tuple):
            infos = self._each("infos", infos)
        # We made up the agents' names. If only some are keys, the match is chance: the env's
        # "agent_0" need not be its first agent. So every agent gets the whole dict.
        elif isinstance(infos, Mapping) and 0 < len(infos.keys() & self.agents) < len(self.agents):
            infos = dict.fromkeys(self.agents, infos)
        return self._with_masks(infos, self._places)


class NamedAgents(FromGymnasium):
    """An env with Dict spaces, or in RLlib's style. Each agent that it observes gets an action.

    If the flags are by agent, one that is neither observed nor flagged waits.
    """

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        if _has_length(result, 2) and isinstance(result[0], Mapping):
            self._retired: set[Any] = set()
            self._update_agents(result[0], flagged=())
            self.waiting = []
            return result[0], self._with_masks(result[1], {})
        return result

    def step(self, actions: dict[Any, Any]) -> Any:
        result: Any = self.env.step(actions)
        if not _has_length(result, 5) or not isinstance(result[0], Mapping):
            return result
        observations, rewards, *flags, infos = result
        played = [*self._playing, *self.waiting]
        present = [*played, *agents_in(observations)]
        terminated, truncated = (_named("flags", each, present) for each in flags)
        rllib, by_agent = ALL in terminated or ALL in truncated, isinstance(flags[0], Mapping)
        _, own_rewards, terminated, truncated, _ = without_all(
            (None, _named("rewards", rewards, present), terminated, truncated, None), present
        )
        flagged = {agent for agent in present if terminated.get(agent) or truncated.get(agent)}
        if not isinstance(rewards, Mapping):  # by default, no share for earlier finishers
            own_rewards = {a: r for a, r in own_rewards.items() if a in played or a not in flagged}
            if self.pays_the_fallen:
                own_rewards = dict(_named("rewards", rewards, self.possible_agents))
        for agent in played:
            # With one flag for all, an agent with no observation has terminated, even if the time
            # limit truncates the others on the same step.
            if observations.get(agent) is None and truncated.get(agent) and not by_agent:
                terminated = {**terminated, agent: True}
        if rllib:  # there, an agent that has finished gets no action and never comes back
            self._retired |= flagged
        self._update_agents(observations, flagged)
        # Only RLlib's "__all__" can say that a game goes on in which nobody is to act.
        may_wait = by_agent and (rllib or self._playing)
        self.waiting = [a for a in played if may_wait and a not in flagged and a not in self.agents]
        return observations, own_rewards, terminated, truncated, self._with_masks(infos, {})

    def save(self) -> State:
        return {
            "agents": self.agents,
            "playing": self._playing,
            "retired": self._retired,
            "waiting": self.waiting,
        }

    def load(self, state: State) -> None:
        self.agents, self._playing = state["agents"], state["playing"]
        self._retired, self.waiting = state["retired"], state["waiting"]

    def _update_agents(self, observations: Mapping[Any, Any], flagged: Iterable[Any]) -> None:
        self.agents = [agent for agent in agents_in(observations) if agent not in self._retired]
        self._playing = [agent for agent in self.agents if agent not in flagged]


def _named(what: str, values: Any, agents: list[Any]) -> Mapping[Any, Any]:
    """The values as a dict by agent. A single value goes to each of `agents`."""
    if isinstance(values, Mapping):
        return values
    # A sequence is refused: a Dict space sorts its keys, so we cannot know the env's order.
    if _is_collection(values) and len(values) != 1:
        raise VecEnvValueError(
            f"expected the {what} as a dict by agent, like the spaces, or as one for all, got "
            f"{brief(values)}. Return a dict."
        )
    return dict.fromkeys(agents, values[0] if _is_collection(values) else values)


def _is_collection(value: Any) -> bool:
    """Whether it holds values, as a list, a dict or an array with an axis does."""
    return isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0


def _has_length(result: Any, length: int) -> bool:
    return isinstance(result, tuple | list) and len(result) == length


def _spaces_by_place(env: Gym) -> dict[Any, SpacePair]:
    """Each agent's spaces, if the env's are two Tuples of one length."""
    obs, acts = getattr(env, "observation_space", None), getattr(env, "action_space", None)
    if isinstance(obs, spaces.Tuple) and isinstance(acts, spaces.Tuple) and len(obs) == len(acts):
        return {f"agent_{place}": (obs[place], acts[place]) for place in range(len(obs))}
    return {}


def _spaces_by_name(env: Gym) -> dict[Any, SpacePair]:
    """Each agent's spaces, if the env names its agents: as RLlib does, or as the keys of Dicts."""
    inner = env.unwrapped
    wholes = [getattr(env, f"{kind}_space", None) for kind in ("observation", "action")]
    keys = [agents_in(whole) if isinstance(whole, spaces.Dict) else [] for whole in wholes]
    space_table = getattr(inner, "observation_spaces", None)
    rllib = isinstance(space_table, Mapping) or hasattr(inner, "get_observation_space")
    if _spaces_by_place(env) and not rllib:
        return {}
    possible = agents_in(getattr(inner, "possible_agents", ()))
    ids = set(getattr(inner, "_agent_ids", None) or ())
    agents = (
        # RLlib fills an empty `possible_agents` from this set, whose order differs by process.
        (possible if set(possible) != ids else [])
        or sorted(ids, key=lambda a: (len(str(a)), str(a)))
        or agents_in(space_table if isinstance(space_table, Mapping) else ())
        or (keys[1] if set(keys[0]) == set(keys[1]) else [])
        or agents_in(getattr(inner, "agents", ()) if rllib else ())
    )

    def space(kind: str, whole: Any, agent: Any) -> Any:
        # The outer env's Dict comes first, because its wrappers may have changed the spaces.
        if isinstance(whole, spaces.Dict) and agent in whole.spaces:
            return whole[agent]
        if getter := getattr(inner, f"get_{kind}_space", None):
            return getter(agent)
        table = getattr(inner, f"{kind}_spaces", None)
        return table[agent] if isinstance(table, Mapping) else whole

    return {a: (space("observation", wholes[0], a), space("action", wholes[1], a)) for a in agents}

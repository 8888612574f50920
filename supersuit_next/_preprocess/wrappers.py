"""The wrappers that run transforms, one for each kind of env."""

from collections.abc import Container, Hashable, Mapping
from contextlib import suppress
from typing import Any, Generic, Self, SupportsFloat, TypeAlias, TypeVar

import gymnasium
import numpy as np
from gymnasium import Space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from supersuit_next._core.agents import ALL, agents_in, has_terminated
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.pickling import WithEdits
from supersuit_next._core.seeds import entropy, mix
from supersuit_next._preprocess.transform import AgentSpec, Transform

Parallel: TypeAlias = ParallelEnv[Any, Any, Any]
AEC: TypeAlias = AECEnv[Any, Any, Any]
Gym: TypeAlias = gymnasium.Env[Any, Any]
ByAgent: TypeAlias = dict[Any, Any]
ResetOptions: TypeAlias = dict[str, Any] | None
ParallelStep: TypeAlias = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]
GymStep: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]

# SuperSuit seeds all agents' sticky actions alike, so they repeat on the same steps. Seeds below
# this, such as people type, do so here too and give SuperSuit's games. Larger ones, as nearly all
# that a vector env derives are, give each agent a stream of its own.
_SHARED_SEEDS = 2**20

EnvT = TypeVar("EnvT", Parallel, AEC, Gym)
MultiAgentEnvT = TypeVar("MultiAgentEnvT", Parallel, AEC)
_Inner = TypeVar("_Inner", bound=Parallel | AEC)
_Built: TypeAlias = Mapping[Hashable, Transform] | None

_HOOKS = ("observation", "action", "reward", "restart")


def wrap(env: EnvT, kind: type[Transform], *args: Any) -> EnvT:
    """Give each agent of `env` its own `kind(agent, *args)`. The result is the same kind of env."""
    reset_if_spaces_need_it(env)
    if isinstance(env, ParallelEnv):
        return TransformedParallel(env, kind, *args)
    if isinstance(env, AECEnv):
        return TransformedAEC(env, kind, *args)
    if isinstance(env, gymnasium.Env):
        return TransformedGym(env, kind, *args)
    raise not_an_env(env)


def runs(layer: object, kind: type[Transform]) -> bool:
    """Whether this layer of an env is a wrapper that runs a transform of that kind."""
    return isinstance(layer, _PerAgent | TransformedGym) and issubclass(layer._kind, kind)


def transforms_in(layer: object) -> Mapping[Hashable, Transform]:
    """The transforms that this layer of an env runs, by agent. A Gymnasium env's is under None."""
    if isinstance(layer, TransformedGym):
        return {None: layer._transform}
    return layer._transforms if isinstance(layer, _PerAgent) else {}


def not_an_env(
    thing: object, expected: str = "a PettingZoo parallel or AEC env, or a Gymnasium env"
) -> VecEnvTypeError:
    """The error for something that a wrapper cannot take."""
    return VecEnvTypeError(
        f"This wrapper takes {expected}, but got a {type(thing).__name__}. Wrap an instance of one "
        "env, before it is made into a vector env."
    )


def possible_agents(env: object) -> list[Any]:
    """The agents of a PettingZoo env, for a transform that compares them."""
    if not isinstance(env, ParallelEnv | AECEnv):
        raise not_an_env(env, "a PettingZoo parallel or AEC env")
    if not (agents := agents_in(getattr(env, "possible_agents", ()))):
        raise VecEnvValueError(
            f"This wrapper must know every agent in advance, but {env} lists no possible_agents."
        )
    reset_if_spaces_need_it(env)
    return agents


def reset_if_spaces_need_it(env: Any) -> None:
    """Reset a PettingZoo env that cannot give its spaces yet. Leave any other env as it is.

    If that does not help, whoever reads the spaces next gets the env's own error.
    """
    if not isinstance(env, ParallelEnv | AECEnv) or _has_spaces(env):
        return
    # No seed is tried first, which keeps one that the constructor set. A fixed seed would make
    # all the copies that are never seeded again play the same games.
    for seed in (None, entropy()):
        with suppress(Exception):
            env.reset(seed=seed)
        if _has_spaces(env):
            return


def _has_spaces(env: Any) -> bool:
    try:
        return all(
            isinstance(space_of(agent), Space)
            for agent in agents_in(getattr(env, "possible_agents", ()))
            for space_of in (env.observation_space, env.action_space)
        )
    except Exception:
        return False


def game_over(agents: list[Any], terminations: ByAgent, truncations: ByAgent) -> bool:
    """Whether no one plays on. Some envs leave finished agents in `agents`."""
    if terminations.get(ALL) or truncations.get(ALL):
        return True
    return all(terminations.get(agent) or truncations.get(agent) for agent in agents)


class KeepsEdits:
    """A base for wrappers, whose deep copies and pickles then keep the edits to the env inside."""

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self)
        if isinstance(state["env"], KeepsEdits):  # the inner wrapper keeps them
            return state
        return {**state, "env": WithEdits(state["env"])}

    def __copy__(self) -> Self:
        shallow = object.__new__(type(self))
        vars(shallow).update(vars(self))
        return shallow


class ParallelWrapper(KeepsEdits, BaseParallelWrapper[Any, Any, Any]):
    """The base of all our parallel wrappers.

    Each looks up `self.env` at every call, so that direct drive can put its driver there.
    Public attributes that a wrapper lacks are read from it.
    """

    def __str__(self) -> str:
        return f"{type(self).__name__}<{self.env}>"


class _Transforms(dict[Hashable, Transform]):
    """Each agent's transform. If the env invents agents as it goes, it is built on first use."""

    def __init__(
        self, env: Parallel | AEC, kind: type[Transform], args: tuple[Any, ...], built: _Built
    ) -> None:
        super().__init__(built or {})
        self._env, self._kind, self._args = env, kind, args
        self._invents_agents = not hasattr(env, "possible_agents")
        self._seed: int | None = None
        for agent in agents_in(getattr(env, "possible_agents", ())):
            if agent not in self:
                self.__missing__(agent)

    def __missing__(self, agent: Hashable) -> Transform:
        position = len(self)
        spaces = self._env.observation_space(agent), self._env.action_space(agent)
        transform = self[agent] = self._kind(AgentSpec(agent, position, *spaces), *self._args)
        if self._seed is not None:
            transform.seed(self._seed + position)
        return transform

    def rewards(self, rewards: ByAgent, agents: Container[Any]) -> ByAgent:
        """Transform the agents' rewards. None, and an entry such as a "total", stay as they are."""
        return {
            key: self[key].reward(value) if value is not None and self.has(key, agents) else value
            for key, value in rewards.items()
        }

    def has(self, key: Any, agents: Container[Any]) -> bool:
        """Whether the key is an agent. One that the env has just invented is in `agents`."""
        return key in self or (key in agents and key != ALL)

    def begin_episode(self, seed: int | None, *, apart: bool) -> None:
        """Seed and restart every transform. With `apart`, each agent may get its own seed."""
        if seed is not None:
            self._seed = int(seed)
        if self._invents_agents:
            # Drop the old agents, which would pile up. A name that returns may have new spaces.
            if seed is None and self._seed is not None:
                self._seed += len(self)
            self.clear()
        for transform in self.values():
            if seed is not None:
                position = transform.agent.position
                has_own_seed = apart and position and seed >= _SHARED_SEEDS
                transform.seed(mix(int(seed), position) if has_own_seed else int(seed))
            transform.restart()


class _PerAgent(Generic[_Inner]):
    """What the two PettingZoo wrappers share: a transform for each agent, and their spaces.

    An agent's transform is `kind(agent, *args)`, unless `built` has one for it already.
    """

    env: _Inner

    def __init__(
        self, env: _Inner, kind: type[Transform], *args: Any, built: _Built = None
    ) -> None:
        self.env = env
        self._kind = kind
        self._observes, self._acts, self._pays, self._restarts = map(kind.overrides, _HOOKS)
        self._playing: list[Any] = []
        self._this_turn: ByAgent = {}
        self._transforms = _Transforms(env, kind, args, built)
        if kind.repeats_actions:  # loading a state of version 1 turns this off, to replay its games
            self.agents_stick_apart = True

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._transforms[agent].observation_space

    def action_space(self, agent: Any) -> Space[Any]:
        return self._transforms[agent].action_space

    def transform_of(self, agent: Any) -> Transform:
        """The agent's own transform."""
        return self._transforms[agent]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "_cumulative_rewards":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        # The env's own deprecated dicts of spaces describe what it gives, not what we give.
        if name in ("observation_spaces", "action_spaces"):
            return {agent: getattr(each, name[:-1]) for agent, each in self._transforms.items()}
        return getattr(self.env, name)

    def __str__(self) -> str:
        return f"{self._kind.__name__}<{self.env}>"


class TransformedParallel(_PerAgent[Parallel], ParallelWrapper):
    """A parallel env with a transform on each agent."""

    def reset(
        self, seed: int | None = None, options: ResetOptions = None
    ) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._transforms.begin_episode(seed, apart=vars(self).get("agents_stick_apart", False))
        self._playing = agents_in(self.env.agents)
        if self._observes:
            observations = self._observe(observations, dict.fromkeys(self._playing, False), {})
        return observations, infos

    def step(self, actions: ByAgent) -> ParallelStep:
        transforms = self._transforms
        if self._acts:
            actions = {
                agent: None if action is None else transforms[agent].action(action)
                for agent, action in actions.items()
            }
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        if self._observes:
            observations = self._observe(observations, terminations, truncations)
        if self._pays:
            rewards = transforms.rewards(rewards, terminations)
        if self._restarts and (playing := agents_in(self.env.agents)) != self._playing:
            # An agent that comes back under the same name starts a new life.
            for agent in set(self._playing).difference(playing):
                transforms[agent].restart()
            self._playing = playing
        return observations, rewards, terminations, truncations, infos

    def _observe(self, observations: ByAgent, terminated: ByAgent, truncated: ByAgent) -> ByAgent:
        transforms = self._transforms
        # An entry may be no agent's, such as "common", and a terminated agent may observe None.
        return {
            key: transforms[key].observation(value)
            if (key in transforms or transforms.has(key, terminated))
            and (
                value is not None or not has_terminated(key, self.env.agents, terminated, truncated)
            )
            else value
            for key, value in observations.items()
        }


class TransformedAEC(_PerAgent[AEC], KeepsEdits, BaseWrapper[Any, Any, Any]):
    """An AEC env with a transform on each agent.

    A transform with memory takes in one observation per turn of its agent. Observing an agent out
    of turn shows what it would see if the turn were its own, and changes nothing.
    """

    @property
    def agent_selection(self) -> Any:
        """Whose turn it is. It is read several times a turn, and `__getattr__` is slow."""
        return self.env.agent_selection

    def reset(self, seed: int | None = None, options: ResetOptions = None) -> None:
        self.env.reset(seed=seed, options=options)
        self._transforms.begin_episode(seed, apart=vars(self).get("agents_stick_apart", False))
        if self._pays:
            self.rewards = self._rewards()
            self._cumulative_rewards = dict(self.rewards)
            # Keep the rewards that the reset really paid, but not what a transform made of a 0.
            self._owed = {a: r for a, r in self.rewards.items() if np.any(self.env.rewards[a])}
        if self._kind.has_memory:
            self._begin_turn()

    def step(self, action: Any) -> None:
        """Step the selected agent, through its transform."""
        env = self.env
        if self._acts or self._pays or self._restarts:
            agent = env.agent_selection
            if self._restarts and (env.terminations.get(agent) or env.truncations.get(agent)):
                # It is leaving the game. As in SuperSuit, any action for it is taken as None.
                self._transforms[agent].restart()
                action = None
            elif self._acts and action is not None:
                action = self._transforms[agent].action(action)
        env.step(action)
        if self._pays:
            self.rewards = self._rewards()
            owed = self._owed
            owed[agent] = 0
            self._owed = {name: owed.get(name, 0) + each for name, each in self.rewards.items()}
            self._cumulative_rewards = self._owed
        if self._kind.has_memory:
            self._begin_turn()

    def observe(self, agent: Any) -> Any:
        if not self._observes:
            return self.env.observe(agent)
        transform = self._transforms[agent]
        if self._kind.has_memory:
            if agent in self._this_turn:
                return self._this_turn[agent]
            transform = transform.fork()
        observation = self.env.observe(agent)
        return None if observation is None else transform.observation(observation)

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """As `AECEnv.last`, but with one call to the env in place of five slow attribute reads."""
        _, reward, terminated, truncated, info = self.env.last(observe=False)
        agent = self.env.agent_selection
        if self._pays:
            reward = self._cumulative_rewards[agent]
        return self.observe(agent) if observe else None, reward, terminated, truncated, info

    def _begin_turn(self) -> None:
        """Have the selected agent's transform take in this turn's observation, exactly once."""
        self._this_turn = {}
        if self.env.agents:
            agent = self.env.agent_selection
            own = self.env.observe(agent)
            seen = None if own is None else self._transforms[agent].observation(own)
            # The env may reuse its own array when another agent is observed.
            self._this_turn[agent] = snapshot(seen) if seen is own else seen

    def _rewards(self) -> ByAgent:
        rewards = self._transforms.rewards(self.env.rewards, self.env.terminations)
        return {agent: 0 if each is None else each for agent, each in rewards.items()}


class TransformedGym(KeepsEdits, gymnasium.Wrapper[Any, Any, Any, Any]):
    """A Gymnasium env with a transform on its one agent."""

    def __init__(self, env: Gym, kind: type[Transform], *args: Any) -> None:
        super().__init__(env)
        self._kind = kind
        self._transform = kind(AgentSpec(None, 0, env.observation_space, env.action_space), *args)
        self.observation_space = self._transform.observation_space
        self.action_space = self._transform.action_space
        self._observes, self._acts, self._pays, _ = map(kind.overrides, _HOOKS)

    def reset(
        self, seed: int | None = None, options: ResetOptions = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._transform.seed(int(seed))
        self._transform.restart()
        return self._transform.observation(observation), info

    def step(self, action: Any) -> GymStep:
        if self._acts:
            action = self._transform.action(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._observes and (observation is not None or not terminated):
            observation = self._transform.observation(observation)
        if self._pays and reward is not None:
            reward = self._transform.reward(reward)
        return observation, reward, terminated, truncated, info

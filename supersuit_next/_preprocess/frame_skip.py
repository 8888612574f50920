"""Hold each action for several steps, and add up the rewards."""

from typing import Any

import gymnasium
import numpy as np
from pettingzoo.utils.wrappers import BaseWrapper

from supersuit_next._core.agents import agent_rewards, agents_in, has_terminated
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._preprocess.transform import bad_reward
from supersuit_next._preprocess.wrappers import (
    AEC,
    ByAgent,
    Gym,
    GymStep,
    KeepsEdits,
    Parallel,
    ParallelStep,
    ParallelWrapper,
    ResetOptions,
    game_over,
)


class FrameSkipParallel(ParallelWrapper):
    """Frame skipping on a parallel env.

    An agent born during a skip plays `default_action` until the skip ends. If it also finishes
    before then, it is never reported.
    """

    def __init__(self, env: Parallel, low: int, high: int, default_action: Any) -> None:
        super().__init__(env)
        self._low, self._high = low, high
        self._default_action = default_action
        self._known = frozenset(agents_in(getattr(env, "possible_agents", ())))
        self._random: np.random.Generator | None = None

    def reset(
        self, seed: int | None = None, options: ResetOptions = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None or self._random is None:
            self._random = np.random.default_rng(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: ByAgent) -> ParallelStep:
        """Step until the skip or the game ends. Each agent's entries are its latest."""
        totals: ByAgent = {}
        latest: tuple[ByAgent, ...] = {}, {}, {}, {}
        held = playing = actions
        joined: set[Any] = set()
        for remaining in reversed(range(self._num_frames())):
            # The env may change what it is given, so it gets copies until the last frame.
            given = (
                {agent: snapshot(each) for agent, each in held.items()} if remaining else {**held}
            )
            observations, rewards, terminations, truncations, infos = self.env.step(given)
            for agent, reward in agent_rewards(rewards, self._known, playing).items():
                totals[agent] = _add(totals.get(agent, 0.0), reward, agent)
            latest[0].update(observations)
            latest[1].update(terminations)
            latest[2].update(truncations)
            latest[3].update(infos)
            agents = agents_in(self.env.agents)
            if not remaining or game_over(agents, terminations, truncations):
                break
            if agents != list(held) or any(terminations.values()) or any(truncations.values()):
                held = {agent: self._held_action(agent, actions) for agent in agents}
                joined.update(held.keys() - actions.keys())
                playing = {a: held[a] for a in held if not (latest[1].get(a) or latest[2].get(a))}
                # Copy the entries of agents that leave, since later frames may reuse their memory.
                for kept, entries in ((latest[0], observations), (latest[3], infos)):
                    for key, value in entries.items():
                        if key not in held or terminations.get(key) or truncations.get(key):
                            kept[key] = snapshot(value)
        for agent in agents_in(totals.keys() - actions.keys()):
            if agent not in agents:
                for entries in latest:
                    entries.pop(agent, None)
                if agent in joined or not np.any(totals[agent]):  # what the fallen are paid stays
                    del totals[agent]
        return latest[0], totals, latest[1], latest[2], latest[3]

    def _num_frames(self) -> int:
        if self._low == self._high:
            return self._low
        # The env's own generator, where it has one, gives the skips that SuperSuit gives.
        # Gymnasium's `np_random` property would create an unseeded one, so read the attribute.
        inner = self.env.unwrapped
        name = "_np_random" if isinstance(inner, gymnasium.Env) else "np_random"
        random = getattr(inner, name, None)
        if not isinstance(random, np.random.Generator):
            random = np.random.default_rng(self._random)
        return int(random.integers(self._low, self._high + 1))

    def _held_action(self, agent: Any, actions: ByAgent) -> Any:
        if agent in actions:
            return actions[agent]
        if self._default_action is None:
            raise VecEnvValueError(
                f"Agent {agent!r} joined during a frame skip, so it has no action to hold. Give "
                "frame_skip_v0 a default_action."
            )
        return snapshot(self._default_action)


class FrameSkipAEC(KeepsEdits, BaseWrapper[Any, Any, Any]):
    """Frame skipping on an AEC env: an agent is asked for an action on every n-th of its turns.

    The env runs ahead of the caller, so this wrapper has its own `agents`, `rewards` and flags. An
    agent that finished during a skip gets its last turn afterwards.
    """

    def __init__(self, env: AEC, frames: int) -> None:
        super().__init__(env)
        self._frames = frames
        self._known = frozenset(agents_in(getattr(env, "possible_agents", ())))

    def reset(self, seed: int | None = None, options: ResetOptions = None) -> None:
        self.env.reset(seed=seed, options=options)
        self.agents = []
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        self._held: dict[Any, list[Any]] = {}
        self._last_observations: ByAgent = {}
        self._sync_with_env()

    def observe(self, agent: Any) -> Any:
        """The agent's observation, which for a finished agent is the last that it had."""
        if agent in self._last_observations:
            return self._last_observations[agent]
        return self.env.observe(agent)

    def step(self, action: Any) -> None:
        """Play held actions until the turn comes to an agent that has none left."""
        agent = self.agent_selection
        if agent in self._last_observations:
            self._was_dead_step(action)
            del self._last_observations[agent]
        else:
            self._cumulative_rewards[agent] = 0.0
            self.rewards = dict.fromkeys(self.agents, 0.0)
            self._held[agent] = [snapshot(action) for _ in range(self._frames)]
            self._play(agent)
        self._sync_with_env()

    def _play(self, agent: Any) -> None:
        env = self.env
        while self._held.get(agent):
            env.step(self._held[agent].pop())
            for name, reward in agent_rewards(env.rewards, self._known, env.agents).items():
                if name not in self.rewards:
                    self._add_agent(name)
                self.rewards[name] = _add(self.rewards[name], reward, name)
                self._cumulative_rewards[name] = _add(self._cumulative_rewards[name], reward, name)
            agent = self._step_finished_agents()

    def _step_finished_agents(self) -> Any:
        """Take the env through the last turns of finished agents, and say whose turn follows."""
        env = self.env
        while env.agents:
            agent = env.agent_selection
            if not (env.terminations[agent] or env.truncations[agent]):
                break
            self._keep_last_turn(agent, env.observe(agent))
            env.step(None)
        for agent in set(self.agents).difference(env.agents, self._last_observations):
            # The env has dropped it with no last turn, and may be unable to observe the dead.
            is_dead = has_terminated(agent, (), env.terminations, env.truncations)
            self._keep_last_turn(agent, None if is_dead else env.observe(agent))
        return env.agent_selection if env.agents else None

    def _keep_last_turn(self, agent: Any, observation: Any) -> None:
        """Keep what a finished agent will be shown on its last turn."""
        env = self.env
        self.terminations[agent] = has_terminated(agent, (), env.terminations, env.truncations)
        self.truncations[agent] = env.truncations.get(agent, False)
        self.infos[agent] = snapshot(env.infos.get(agent, {}))
        self._last_observations[agent] = snapshot(observation)
        self._held.pop(agent, None)

    def _add_agent(self, agent: Any) -> None:
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0.0
        self.terminations[agent] = self.truncations[agent] = False

    def _sync_with_env(self) -> None:
        finished, infos = self._last_observations, self.env.infos
        for agent in self.env.agents:
            if agent not in self.rewards:
                self._add_agent(agent)
            if agent not in finished:
                self.infos[agent] = infos[agent]
        if finished:
            self.agent_selection = next(agent for agent in self.agents if agent in finished)
        else:
            self.agent_selection = self.env.agent_selection


class FrameSkipGym(KeepsEdits, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Frame skipping on a Gymnasium env."""

    def __init__(self, env: Gym, low: int, high: int) -> None:
        super().__init__(env)
        self._low, self._high = low, high

    def step(self, action: Any) -> GymStep:
        """Step until the skip or the episode ends."""
        low, high = self._low, self._high
        total: Any = 0.0
        frames = low if low == high else self.np_random.integers(low, high + 1)
        for remaining in reversed(range(frames)):
            given = snapshot(action) if remaining else action  # The env may change it.
            observation, reward, terminated, truncated, info = self.env.step(given)
            total = _add(total, reward, None)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


def _add(total: Any, reward: Any, agent: Any) -> Any:
    try:
        return total if reward is None else total + reward
    except (TypeError, ValueError):
        raise bad_reward(agent, reward) from None

"""An env in RLlib's style, whose agents move one at a time, as an `AECEnv`."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space
from pettingzoo import AECEnv

from supersuit_next._core.agents import agents_in
from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.states import State, keeps_state
from supersuit_next._envs.from_gymnasium import Gym, NamedAgents, as_parallel


def taking_turns(env: Gym) -> "TakingTurns":
    """The env as an `AECEnv`, which has `get_state` and `set_state` if the env does."""
    return _Resumable(env) if keeps_state(env) else TakingTurns(env)


class TakingTurns(AECEnv[Any, Any, Any]):
    """The player to move is the one agent that the env has just observed and not flagged.

    A player is in the game from when it is first observed or paid. Those who have finished are
    selected before the next mover, for their `step(None)`.
    """

    def __init__(self, env: Gym) -> None:
        if not isinstance(named := as_parallel(env, split=True), NamedAgents):
            raise VecEnvValueError(
                "An env with Tuple spaces takes an action for every agent at each step, so it has "
                "no turns. Use make_vec."
            )
        self.env, self.possible_agents = named, named.possible_agents

    def observation_space(self, agent: Any) -> Space[Any]:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Space[Any]:
        return self.env.action_space(agent)

    def render(self) -> Any:
        return self.env.render()

    def state(self) -> Any:
        return self.env.state()

    def observe(self, agent: Any) -> Any:
        if self._observations.get(agent) is None and not self.terminations[agent]:
            raise VecEnvValueError(
                f"agent {agent!r} was truncated with no observation, so a learner has none to "
                "bootstrap from. Observe every agent in the game on the step of the time limit."
            )
        return self._observations.get(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents, self._cumulative_rewards = [], {}
        self._left: set[Any] = set()
        self._take(observations, {}, {}, {}, infos)

    def step(self, action: Any) -> None:
        agent = self.agent_selection
        self._cumulative_rewards[agent] = 0
        if self.terminations[agent] or self.truncations[agent]:
            self.agents.remove(agent)
            self._left.add(agent)
            self._select()
        else:
            self._take(*self.env.step({agent: action}))

    def _take(self, observations: Any, rewards: Any, ended: Any, cut: Any, infos: Any) -> None:
        """Show a result of the env as an AEC env's attributes."""
        if not isinstance(observations, Mapping) or not isinstance(infos, Mapping):
            raise VecEnvValueError(
                f"expected the observations and the infos as dicts by agent, got "
                f"{brief(observations)} and {brief(infos)}."
            )
        self._observations, self.rewards = observations, dict(rewards)
        self._movers = [a for a in self.env.agents if not (ended.get(a) or cut.get(a))]
        paid = [a for a in self.possible_agents if a in rewards and a not in self._left]
        seen = [a for a in agents_in(observations) if a in self._movers or a not in self._left]
        self.agents = list(dict.fromkeys([*self.agents, *seen, *paid]))
        goes_on = bool(self._movers or self.env.waiting)
        if goes_on and len(self._movers) != 1:
            raise VecEnvValueError(
                f"expected one agent to move next, but the env observed {self._movers}. Use "
                "make_vec(env, split_agents=True), where any number may act while the others wait."
            )
        common = {key: value for key, value in infos.items() if key not in self.possible_agents}
        self.infos = {a: {**common, **(infos.get(a) or {})} for a in self.agents}
        self.truncations = {a: bool(cut.get(a)) for a in self.agents}
        self.terminations = {
            a: bool(ended.get(a) or not (goes_on or cut.get(a))) for a in self.agents
        }
        for agent in self.agents:
            due = self._cumulative_rewards.get(agent, 0)
            reward = rewards.get(agent)
            self._cumulative_rewards[agent] = due if reward is None else due + reward
        self._select()

    def _select(self) -> None:
        finished = [a for a in self.agents if self.terminations[a] or self.truncations[a]]
        self.agent_selection = next(iter(finished or self._movers), None)


class _Resumable(TakingTurns):
    """Adds its own record of the game to the env's state."""

    def get_state(self) -> State:
        env: Any = self.env.env
        return {
            "env": env.get_state(),
            "adapter": self.env.save(),
            "agents": self.agents,
            "mover": self.agent_selection,
            "due": self._cumulative_rewards,
            "left": self._left,
        }

    def set_state(self, state: State) -> None:
        env: Any = self.env.env
        env.set_state(state["env"])
        self.env.load(state["adapter"])
        self.agents, self.agent_selection = state["agents"], state["mover"]
        self._cumulative_rewards, self._left = state["due"], state["left"]
        # Between two moves, all who had finished have left.
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._observations, self.rewards = {}, {}
        self.infos = {agent: {} for agent in self.agents}

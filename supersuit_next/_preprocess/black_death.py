"""Keep every agent in the game until it ends."""

from typing import Any

from supersuit_next._core.agents import agent_rewards, agents_in, has_terminated, without_all
from supersuit_next._core.copying import snapshot
from supersuit_next._preprocess.transform import blank_observation
from supersuit_next._preprocess.wrappers import (
    ByAgent,
    Parallel,
    ParallelStep,
    ParallelWrapper,
    ResetOptions,
    game_over,
    reset_if_spaces_need_it,
)


class BlackDeath(ParallelWrapper):
    """Gives agents that are out of the game blank observations and no reward.

    No flag is set until the game's last step. Then each agent gets the flags with which it
    finished, and one that never played gets the game's.
    """

    def __init__(self, env: Parallel) -> None:
        super().__init__(env)
        self._blanks: ByAgent = {}
        reset_if_spaces_need_it(env)
        self._known = frozenset(agents := agents_in(getattr(env, "possible_agents", ())))
        self._make_blanks(agents)

    def reset(
        self, seed: int | None = None, options: ResetOptions = None
    ) -> tuple[ByAgent, ByAgent]:
        """Reset the env. Every possible agent is in the game from the start."""
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents = agents_in(getattr(self.env, "possible_agents", self.env.agents))
        self._make_blanks(self.agents)
        self._endings: dict[Any, tuple[bool, bool]] = {}
        return self._fill_in(observations, infos)

    def step(self, actions: ByAgent) -> ParallelStep:
        """Step the agents that are really there; the others' actions are ignored."""
        played, finished_earlier = agents_in(self.env.agents), [*self._endings]
        result = self.env.step({agent: actions[agent] for agent in played})
        playing = agents_in(self.env.agents)
        result = without_all(result, played + playing)
        observations, rewards, terminations, truncations, infos = result
        if playing != played or any(terminations.values()) or any(truncations.values()):
            self._record_endings_and_births(played, playing, terminations, truncations)
        observations = {
            agent: seen
            for agent, seen in observations.items()
            if seen is not None or not has_terminated(agent, playing, terminations, truncations)
        }
        observations, infos = self._fill_in(observations, infos)
        # Check the rewards first: the zeros would hide an agent whose name is misspelt.
        agent_rewards(rewards, self._known, set(played).difference(finished_earlier))
        rewards = {**dict.fromkeys(self.agents, 0.0), **rewards}
        if not game_over(playing, terminations, truncations):
            running = dict.fromkeys(self.agents, False)
            return observations, rewards, running, running.copy(), infos
        timed_out = any(truncations.values())
        endings = {
            agent: self._endings.get(agent, (not timed_out, timed_out)) for agent in self.agents
        }
        self.agents = []
        terminations = {agent: ending[0] for agent, ending in endings.items()}
        truncations = {agent: ending[1] for agent, ending in endings.items()}
        return observations, rewards, terminations, truncations, infos

    def _record_endings_and_births(
        self, played: list[Any], playing: list[Any], terminations: ByAgent, truncations: ByAgent
    ) -> None:
        present = dict.fromkeys(playing)
        for agent in (*played, *playing):
            terminated, truncated = bool(terminations.get(agent)), bool(truncations.get(agent))
            # An agent that leaves with no flag counts as terminated.
            if terminated or truncated or agent not in present:
                self._endings[agent] = terminated or not truncated, truncated
        self.agents = list({**dict.fromkeys(self.agents), **present})
        self._make_blanks(self.agents)

    def _make_blanks(self, agents: list[Any]) -> None:
        for agent in agents:
            if agent not in self._blanks:
                self._blanks[agent] = blank_observation(self.env.observation_space(agent))

    def _fill_in(self, observations: ByAgent, infos: ByAgent) -> tuple[ByAgent, ByAgent]:
        observations, infos = dict(observations), dict(infos)
        for agent in self.agents:
            if agent not in observations:
                observations[agent] = snapshot(self._blanks[agent])
            if agent not in infos:
                infos[agent] = {}
        return observations, infos

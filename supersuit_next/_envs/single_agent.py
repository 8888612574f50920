"""A plain Gymnasium env as a parallel env with one agent."""

from typing import Any

import gymnasium
from pettingzoo import ParallelEnv

AGENT = "agent_0"


class SingleAgentEnv(ParallelEnv[str, Any, Any]):
    """Puts each result under `"agent_0"`. Results of the wrong form pass on, to be refused."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self.env = env
        self.possible_agents = [AGENT]
        self.agents = [AGENT]  # the flags alone say when the game is over

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return _by_agent(self.env.reset(seed=seed, options=options))

    def step(self, actions: dict[str, Any]) -> Any:
        return _by_agent(self.env.step(actions[AGENT]))

    def render(self) -> Any:
        return self.env.render()

    def state(self) -> Any:
        return self.env.get_wrapper_attr("state")()

    def close(self) -> None:
        self.env.close()


def _by_agent(result: Any) -> Any:
    return tuple({AGENT: part} for part in result) if isinstance(result, tuple) else result

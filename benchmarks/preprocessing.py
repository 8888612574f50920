"""Every preprocessing wrapper beside SuperSuit's, on parallel, AEC and Gymnasium envs.

    python -m benchmarks.preprocessing [WORD ...]

The envs do next to no work, so the wrappers' own cost shows. Words select the rows that hold them.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import supersuit
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

from benchmarks.timing import print_table, time_interleaved
from supersuit_next import compat

KINDS = ("parallel", "AEC", "Gymnasium")
MULTI_AGENT_ONLY = ("agent_indicator", "black_death", "pad_")
SPACES = {
    "vector": Box(-1, 1, (18,), np.float32),
    "grey": Box(0, 255, (84, 84), np.uint8),
    "float grey": Box(0, 255, (84, 84), np.float32),
    "screen": Box(0, 255, (210, 160), np.uint8),
    "RGB screen": Box(0, 255, (210, 160, 3), np.uint8),
    "discrete": Discrete(5),
}
# The wrapper, its arguments, the observations, and the actions if they are not vectors.
CASES: list[tuple[Any, ...]] = [
    ("action_lambda_v1", (lambda action, space: action, lambda space: space), "vector"),
    ("agent_indicator_v0", (), "vector"),
    ("agent_indicator_v0", (), "grey"),
    ("black_death_v3", (), "vector"),
    ("clip_actions_v0", (), "vector"),
    ("clip_reward_v0", (), "vector"),
    ("color_reduction_v0", ("full",), "RGB screen"),
    ("color_reduction_v0", ("B",), "RGB screen"),
    ("delay_observations_v0", (2,), "vector"),
    ("delay_observations_v0", (2,), "grey"),
    ("dtype_v0", ("float32",), "grey"),
    ("flatten_v0", (), "grey"),
    ("frame_skip_v0", (4,), "vector"),
    ("frame_stack_v1", (4,), "vector"),
    ("frame_stack_v1", (4,), "grey"),
    ("frame_stack_v1", (4, 0), "grey"),
    ("frame_stack_v2", (4,), "grey"),
    ("max_observation_v0", (2,), "RGB screen"),
    ("nan_noop_v0", (np.zeros(18, np.float32),), "vector"),
    ("nan_random_v0", (), "vector"),
    ("nan_zeros_v0", (), "vector"),
    ("normalize_obs_v0", (), "float grey"),
    ("observation_lambda_v0", (lambda observation, space: observation,), "vector"),
    ("pad_action_space_v0", (), "vector"),
    ("pad_action_space_v0", (), "vector", "discrete"),
    ("pad_observations_v0", (), "vector"),
    ("reshape_v0", ((84, 84, 1),), "grey"),
    ("resize_v1", (84, 84), "screen"),
    ("resize_v1", (84, 84), "RGB screen"),
    ("resize_v1", (84, 84, False), "screen"),
    ("reward_lambda_v0", (abs,), "vector"),
    ("scale_actions_v0", (2.0,), "vector"),
    ("sticky_actions_v0", (0.25,), "vector"),
    ("sticky_actions_v0", (0.25,), "vector", "discrete"),
]


class IdleGym(gymnasium.Env):
    """Gives the same observation for ever."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation = observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation, {}

    def step(self, action):
        return self.observation, 2.0, False, False, {}


class IdleParallel(ParallelEnv):
    """The same for three agents. If `unequal`, the last has smaller spaces."""

    render_mode = None

    def __init__(self, observation_space, action_space, *, unequal):
        self.metadata = {"name": "idle"}
        self.possible_agents = ["agent_0", "agent_1", "agent_2"]
        self.spaces = dict.fromkeys(self.possible_agents, (observation_space, action_space))
        if unequal:
            small = Box(-1, 1, (3,), np.float32)
            self.spaces["agent_2"] = small, small if isinstance(action_space, Box) else Discrete(3)
        self.observations = {agent: each[0].sample() for agent, each in self.spaces.items()}

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        self.np_random = np.random.default_rng(seed)
        self.agents = self.possible_agents[:]
        return self.observations.copy(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards, running = dict.fromkeys(self.agents, 2.0), dict.fromkeys(self.agents, False)
        infos = {agent: {} for agent in self.agents}
        return self.observations.copy(), rewards, running, running.copy(), infos


def stepper(wrapper, arguments, kind, spaces, *, unequal) -> Callable[[], object]:
    """One step of a wrapped env. For an AEC env that is one agent's turn."""
    if kind == "Gymnasium":
        env = wrapper(IdleGym(*spaces), *arguments)
        env.reset(seed=0)
        action = env.action_space.sample()
        return lambda: env.step(action)
    env = IdleParallel(*spaces, unequal=unequal)
    env = wrapper(env if kind == "parallel" else parallel_to_aec(env), *arguments)
    env.reset(seed=0)
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}
    if kind == "parallel":
        return lambda: env.step(actions)
    return lambda: (env.last(), env.step(actions[env.agent_selection]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Time each wrapper beside SuperSuit's.")
    parser.add_argument("words", nargs="*", help="time only the rows that hold one of these")
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()

    rows, speedups = [], {kind: [] for kind in KINDS}
    for name, arguments, *shapes in CASES:
        shown = ", ".join(repr(each) for each in arguments if isinstance(each, str | int | float))
        label = f"{name}({shown}), {', '.join(shapes)}"
        if options.words and not any(word in label for word in options.words):
            continue
        spaces = [SPACES[shape] for shape in (*shapes, "vector")[:2]]
        rows.append([label])
        for kind in KINDS:
            if kind == "Gymnasium" and name.startswith(MULTI_AGENT_ONLY):
                rows[-1].append("")
                continue
            steps = {
                side: stepper(
                    getattr(library, name), arguments, kind, spaces, unequal="pad" in name
                )
                for side, library in (("ours", compat), ("theirs", supersuit))
            }
            seconds = time_interleaved(steps, rounds=options.rounds, round_seconds=0.005)
            speedups[kind].append(seconds["theirs"] / seconds["ours"])
            rows[-1].append(f"{seconds['ours'] * 1e6:.1f} us, {speedups[kind][-1]:.2f}x")
    for summary in (min, statistics.median, max):
        cells = (f"{summary(each):.2f}x" if each else "" for each in speedups.values())
        rows.append([summary.__name__, *cells])
    print("Our time per step, and SuperSuit's time over ours.\n")
    print_table(["wrapper", *KINDS], rows)


if __name__ == "__main__":
    main()

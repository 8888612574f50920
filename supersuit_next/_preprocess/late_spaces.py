"""Envs whose spaces can be read only once they have been reset."""

from contextlib import suppress
from typing import Any

from gymnasium import Space
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core.agents import agents_in
from supersuit_next._core.seeds import entropy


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

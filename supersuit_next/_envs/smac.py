"""The conventions of SMAC, which PyMARL and many other cooperative envs and trainers share."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv, ParallelEnv

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.errors import VecEnvValueError

AGENT_MASK_METHOD = "get_avail_agent_actions"  # it takes an agent's index
MASK_METHODS, MASK_INFO = ("get_avail_actions", AGENT_MASK_METHOD), "avail_actions"


def has_smacs_interface(env: Any) -> bool:
    """Whether it is like SMAC's `MultiAgentEnv`, which is neither Gymnasium's nor PettingZoo's."""
    if isinstance(env, type | ParallelEnv | AECEnv | gymnasium.Env):
        return False
    needed = ("get_env_info", "get_obs", "reset", "step")
    return all(callable(getattr(type(env), name, None)) for name in needed)


class FromSmac(gymnasium.Env[Any, Any]):
    """Such an env as a Gymnasium env with Tuple spaces, which can then be split into agents."""

    def __init__(self, env: Any) -> None:
        self._smac = env
        described = env.get_env_info()
        if not all(hasattr(each, "n") for each in described.get("action_spaces", ())):
            raise VecEnvValueError(
                "An env with SMAC's interface must have discrete actions, but get_env_info() gives "
                f"{brief(described['action_spaces'])}. Wrap it as a PettingZoo ParallelEnv."
            )
        agents = range(described["n_agents"])
        self.observation_space = spaces.Tuple(unbounded(described["obs_shape"]) for _ in agents)
        self.action_space = spaces.Tuple(spaces.Discrete(described["n_actions"]) for _ in agents)
        self._reset_takes = _parameters(env.reset)
        self._has_seed_method = bool(_parameters(getattr(env, "seed", None)))

    @property
    def unwrapped(self) -> Any:
        return self._smac

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self._smac, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Begin a game. SMAC itself takes a seed only in its constructor, so it gets none here."""
        given = {"seed": seed, "options": options}
        if options and "options" not in self._reset_takes:
            raise VecEnvValueError("expected no reset options, since the env's reset() takes none.")
        if seed is not None and "seed" not in self._reset_takes and self._has_seed_method:
            self._smac.seed(seed)
        self._smac.reset(**{name: given[name] for name in given if name in self._reset_takes})
        return self._observe(), {}

    def step(self, action: Any) -> Any:
        """Step the env, which returns SMAC's three results or, as in EPyMARL, Gymnasium's five."""
        result = self._smac.step(action)
        if not isinstance(result, tuple | list) or len(result) not in (3, 5):
            raise VecEnvValueError(
                "expected (reward, terminated, info) or Gymnasium's five results from an env with "
                f"get_env_info(), got {brief(result)}. Pass the env without its wrapper."
            )
        reward, terminated, *truncated, info = result[1:] if len(result) == 5 else result
        if isinstance(info, Mapping) and info.get("episode_limit"):  # SMAC's time limit
            return self._observe(), reward, False, True, info
        return self._observe(), reward, terminated, truncated[0] if truncated else False, info

    def render(self) -> Any:
        return self._smac.render()

    def close(self) -> None:
        if close := getattr(self._smac, "close", None):
            close()

    def _observe(self) -> tuple[Any, ...]:
        return tuple(np.asarray(each, np.float32) for each in self._smac.get_obs())


class GlobalState:
    """A Gymnasium env's `state()` or, if it has none, SMAC's `get_state()`.

    With a `set_state`, `get_state` is how a game is saved. It is then the global state only if
    the env also declares the size of that.

    Attributes:
        space: The space for the size that the env declares in SMAC's way, or None.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env, self._name = env, "state"
        self.space: Space[Any] | None = None
        if callable(self._find("state")) or not callable(self._find("get_state")):
            return
        declared = self._find("state_space") is not None
        size = self._find("get_state_size") or self._find("state_size")
        if size and not declared:
            self.space = unbounded(size() if callable(size) else size)
        if size or declared or not self._find("set_state"):
            self._name = "get_state"

    def read(self) -> Any:
        """The state now."""
        state = self._env.get_wrapper_attr(self._name)()
        return state if self.space is None else np.asarray(state, np.float32)

    def _find(self, name: str) -> Any:
        try:
            return self._env.get_wrapper_attr(name)
        except AttributeError:
            return None


def unbounded(size: Any) -> spaces.Box:
    """The space for one of SMAC's sizes, which is a number or a shape."""
    return spaces.Box(-np.inf, np.inf, tuple(np.ravel(size).tolist()), np.float32)


def own_choices(mask: Any, space: Space[Any]) -> Any:
    """The mask without its trailing zeros for actions that only other agents have."""
    if isinstance(space, spaces.Discrete) and (flags := as_numbers(mask)) is not None:  # noqa: SIM102
        if flags.ndim == 1 and not flags[space.n :].any():
            return flags[: space.n]
    return mask


def _parameters(method: Any) -> frozenset[str]:
    try:
        return frozenset(inspect.signature(method).parameters)
    except (TypeError, ValueError):
        return frozenset()

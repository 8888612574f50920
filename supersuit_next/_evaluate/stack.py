"""What lies on top of the vector env: stepping through it, and sparing its training statistics."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gymnasium.wrappers import vector as stock

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._vector.interface import unadapted
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next.wrappers import (
    MultiAgentVecWrapper,
    RecordEpisodeStatistics,
    RecordVideo,
    TeamsWrapper,
)
from supersuit_next.wrappers._base import vector_layers


class WrapperStack:
    """The env that `evaluate` was given, taken apart.

    Attributes:
        base: The vector env at the bottom.
        wrappers: Those that games are played through, outermost first.
        in_rounds: Whether all copies must begin their games together. Other people's wrappers may
            refuse or mishandle a partial reset, so they are shown only whole ones.
    """

    def __init__(self, envs: Any) -> None:
        envs, self._sb3_transforms = _without_sb3(envs)
        envs = unadapted(envs)
        *layers, base = vector_layers(envs)
        if not isinstance(base, MultiAgentVecEnv):
            raise VecEnvTypeError(
                f"Expected a vector env of this library, bare or wrapped, got {brief(envs)}. Make "
                "one with make_vec, make_teams or make_turn_based."
            )
        self.base = base
        self.wrappers: list[Any] = [layer for layer in layers if not spared(layer)]
        self.in_rounds = not all(isinstance(each, MultiAgentVecWrapper) for each in self.wrappers)

    def for_policy(self, observations: Any) -> Any:
        """The observations as SB3's wrappers, if there are any, would pass them on."""
        for transform in reversed(self._sb3_transforms):
            observations = transform(observations)
        return observations


def spared(wrapper: object) -> bool:
    """Whether it only records training, so that an evaluation goes around it."""
    return type(wrapper) in (RecordEpisodeStatistics, stock.RecordEpisodeStatistics)


@contextmanager
def rebuilt(wrappers: Sequence[Any], bottom: object) -> Iterator[None]:
    """Put the wrappers, frozen, on `bottom` for a while. The outermost comes first."""
    with ExitStack() as undo:
        top = bottom
        for wrapper in reversed(wrappers):
            undo.callback(setattr, wrapper, "env", wrapper.env)
            wrapper.env, top = top, wrapper
            for each in wrapper.by_team.values() if isinstance(top, TeamsWrapper) else [wrapper]:
                if getattr(each, "update_running_mean", False):
                    undo.callback(setattr, each, "update_running_mean", True)
                    each.update_running_mean = False
            if isinstance(wrapper, RecordVideo):
                wrapper.flush()  # so that each video's tiles are games of this evaluation
                undo.callback(wrapper.flush)
        yield


def _without_sb3(envs: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The env under SB3's wrappers, and their observation transforms, outermost first."""
    sb3: Any = sys.modules.get("stable_baselines3.common.vec_env")  # none exist until it is loaded
    transforms = []
    while sb3 is not None and isinstance(envs, sb3.VecEnvWrapper):
        kind = type(envs)
        if kind is sb3.VecNormalize:
            transforms.append(envs.normalize_obs)
        elif kind is sb3.VecTransposeImage:
            transforms.append(envs.transpose_observations)
        elif kind not in (sb3.VecMonitor, sb3.VecCheckNan):
            raise VecEnvTypeError(
                f"Cannot evaluate through {kind.__name__}, which relies on autoreset. Of SB3's "
                "wrappers only VecNormalize, VecTransposeImage, VecMonitor and VecCheckNan can be "
                "on top. Put one from sn.wrappers under the adapter in its place, or use SB3's "
                "evaluate_policy, which counts rows."
            )
        envs = envs.venv
    return envs, transforms

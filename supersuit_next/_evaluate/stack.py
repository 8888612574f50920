"""The wrappers that `evaluate` plays through, and keeping their training statistics unchanged."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gymnasium.wrappers import vector as stock

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.stacks import has_own, unadapted, vector_layers
from supersuit_next._vector.protocol import is_ours
from supersuit_next.wrappers import (
    MultiAgentVecWrapper,
    RecordEpisodeStatistics,
    RecordVideo,
    TeamsWrapper,
)


class WrapperStack:
    """The env that `evaluate` was given, split into the vector env and its wrappers.

    Attributes:
        base: The vector env at the bottom.
        top: The outermost layer that games are played through.
        in_rounds: Whether all copies must begin their games together. Other people's wrappers may
            refuse or mishandle a partial reset, so they never get one.
    """

    def __init__(self, envs: Any) -> None:
        envs, self._sb3_transforms = _without_sb3(envs)
        if unadapted(envs) is not envs and has_own(envs, "action_masks"):
            raise VecEnvTypeError(
                f"This {type(envs).__name__} has its own action_masks(), which evaluate would "
                "skip. Move that into a wrapper of the parallel env."
            )
        envs = unadapted(envs)
        *layers, base = vector_layers(envs)
        if not is_ours(base):
            raise VecEnvTypeError(
                f"Expected a vector env of this library, bare or wrapped, got {brief(envs)}. Make "
                "one with make_vec, make_teams or make_turn_based."
            )
        self.base = base
        self._wrappers: list[Any] = [layer for layer in layers if not _only_records(layer)]
        self.in_rounds = not all(isinstance(each, MultiAgentVecWrapper) for each in self._wrappers)
        self.top = self._wrappers[0] if self._wrappers else base

    def for_policy(self, observations: Any) -> Any:
        """The observations as SB3's wrappers, if there are any, would pass them on."""
        for transform in reversed(self._sb3_transforms):
            observations = transform(observations)
        return observations

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Within the block, bypass the wrappers that record training, and freeze running means."""
        with ExitStack() as undo:
            inner = self.base
            for wrapper in reversed(self._wrappers):
                undo.callback(setattr, wrapper, "env", wrapper.env)
                wrapper.env, inner = inner, wrapper
                if (updates := getattr(wrapper, "update_running_mean", None)) is not None:
                    undo.callback(setattr, wrapper, "update_running_mean", updates)
                    wrapper.update_running_mean = False
                if isinstance(wrapper, RecordVideo):
                    wrapper.flush()  # so that each video's tiles are games of this evaluation
                    undo.callback(wrapper.flush)
            # Gymnasium's wrappers read the mode from here.
            metadata = self.base.metadata
            undo.callback(metadata.update, autoreset_mode=metadata["autoreset_mode"])
            metadata["autoreset_mode"] = self.base.autoreset_mode
            yield


def _only_records(wrapper: object) -> bool:
    """Whether the wrapper only records training episodes, so that an evaluation bypasses it."""
    if isinstance(wrapper, TeamsWrapper):
        return all(map(_only_records, wrapper.by_team.values()))
    return type(wrapper) in (RecordEpisodeStatistics, stock.RecordEpisodeStatistics)


def _without_sb3(envs: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The env under SB3's wrappers, and their observation transforms, outermost first."""
    # If nobody has imported SB3, then none of its wrappers can be here.
    sb3: Any = sys.modules.get("stable_baselines3.common.vec_env")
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
                "on top. Put one from sn.wrappers under the adapter in its place. Or evaluate on "
                "the adapter itself, where an SB3 model gets the preprocessing of its own env."
            )
        envs = envs.venv
    return envs, transforms

"""Observation normalisation that ignores padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.wrappers.utils import RunningMeanStd

from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._vector.vector_env import StepResult
from supersuit_next.wrappers._base import AnyVectorEnv, Change, Flags
from supersuit_next.wrappers._running import Normalizer, scaled
from supersuit_next.wrappers._teams import TakesTeams


class NormalizeObservation(Normalizer, TakesTeams):
    """Shifts and scales observations to a running mean of 0 and variance of 1, as float32.

    All rows share the statistics. Each real observation counts once, an agent's last included, and
    padding never does: it comes out as zeros. `infos["final_obs"]` is normalised too. A last
    observation that the env left out, or that a restart repeats, is not counted. Nor is a value
    that is NaN or infinite, which is passed on. With `recv`, the statistics depend on the order in
    which copies finish.

    In a Dict or Tuple, every Box has statistics of its own. Other parts pass through, as does
    whatever is under the key `"action_mask"`.

    Args:
        env: The vector env. For an env of teams, the result is a `TeamsWrapper`.
        epsilon: Added to the variance, so that nothing is divided by 0.
        clip: If given, results are kept between `-clip` and `clip`.

    Attributes:
        update_running_mean: Set it to False to freeze the statistics.
        obs_rms: Gymnasium's `RunningMeanStd`, with `mean`, `var` and `count`. For a Dict or Tuple
            they are nested as an observation is, with None for the parts that pass through.
    """

    _SAVED = ("update_running_mean", "_moments", "_shown")

    def __init__(
        self, env: AnyVectorEnv, epsilon: float = 1e-8, *, clip: float | None = None
    ) -> None:
        super().__init__(env, epsilon, clip)
        self._tree = tree = SpaceTree(env.single_observation_space)
        self._boxes = [
            leaf
            for leaf in tree.leaves
            if isinstance(leaf.space, spaces.Box) and "action_mask" not in leaf.path
        ]
        if not self._boxes:
            raise VecEnvTypeError(
                f"Only a Box can be normalised, but the observation space is {tree.space}. Flatten "
                "it in the env first, or leave this wrapper out."
            )
        self.obs_rms: Any = tree.nest(
            RunningMeanStd(shape=leaf.shape) if leaf in self._boxes else None  # type: ignore[no-untyped-call]
            for leaf in tree.leaves
        )
        self.single_observation_space = self._normal_space(tree.space, ())
        self._shown = np.zeros(self.num_envs, np.bool_)  # the rows that are not padding

    def _normal_space(self, space: Space[Any], path: tuple[Any, ...]) -> Space[Any]:
        if isinstance(space, spaces.Dict):  # given as pairs, so that the keys keep their order
            return spaces.Dict([(k, self._normal_space(s, (*path, k))) for k, s in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(self._normal_space(s, (*path, i)) for i, s in enumerate(space))
        if all(leaf.path != path for leaf in self._boxes):
            return space
        bound = self.clip or np.inf
        return spaces.Box(-bound, bound, space.shape, np.float32)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return {f"observation{leaf.label}": leaf.pick(self.obs_rms) for leaf in self._boxes}

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        # The other copies repeat their last observations, which have been counted.
        self._shown = change.live | (self._shown & ~self._by_row(change.began))
        return self._normalize_batch(observations, change.started, self._shown)

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        if "final_obs" in infos:
            finals = infos["final_obs"] = infos["final_obs"].copy()
            new = finals[infos["_final_obs"] > (change.vanished | change.repeated)]
            for leaf in self._boxes:
                self._learn(leaf.pick(self.obs_rms), np.array([*map(leaf.pick, new)]))
            for place in np.flatnonzero(infos["_final_obs"]):
                finals[place] = self._normalize(finals[place])
                for leaf in self._boxes if change.vanished[place] else ():
                    leaf.pick(finals[place])[...] = 0
        self._shown[change.rows] = shown = change.observed
        unseen = change.live | (shown > change.repeated)
        observations = self._normalize_batch(observations, unseen, shown)
        return observations, rewards, terminated, truncated, infos

    def _normalize_batch(self, observations: Any, new: Flags, shown: Flags) -> Any:
        for leaf in self._boxes if self.update_running_mean else ():
            self._learn(leaf.pick(self.obs_rms), leaf.pick(observations)[new])
        normal = self._normalize(observations)
        for leaf in self._boxes:
            leaf.pick(normal)[~shown] = 0
        return normal

    def _normalize(self, observations: Any) -> Any:
        """One observation or a batch, by the statistics as they stand."""
        statistics = [leaf.pick(self.obs_rms) for leaf in self._tree.leaves]
        return normalized(self._tree, observations, statistics, self.epsilon, self.clip)


def normalized(
    tree: SpaceTree, value: Any, statistics: Sequence[Any], epsilon: float, clip: float | None
) -> Any:
    """One observation or a batch, by each leaf's `mean` and `var`. A leaf with None passes."""
    return tree.nest(
        part if rms is None else scaled(part - rms.mean, rms.var, epsilon, clip)
        for part, rms in zip((leaf.pick(value) for leaf in tree.leaves), statistics, strict=True)
    )

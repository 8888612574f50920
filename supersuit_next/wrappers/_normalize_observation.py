"""Observation normalisation that ignores padding."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.wrappers.utils import RunningMeanStd

from supersuit_next._core.batch import Change, Flags, StepResult
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State
from supersuit_next._policies.frozen.layers import stages_of
from supersuit_next._preprocess.stages import Normalize, Stage
from supersuit_next.wrappers._base import AnyVectorEnv
from supersuit_next.wrappers._per_team import TeamRows
from supersuit_next.wrappers._running import Normalizer, Scaler


class NormalizeObservation(Normalizer["_ObservationScaler"]):
    """Shifts and scales observations to a running mean of 0 and variance of 1, as float32.

    All rows share the statistics. Each real observation counts once, an agent's last included, and
    padding never does: it comes out as zeros. `infos["final_obs"]` is normalised too. A last
    observation that the env left out, or that a restart repeats, is not counted. Nor is a value
    that is NaN or infinite, which is passed on. With `recv`, the statistics depend on the order in
    which copies finish.

    In a Dict or Tuple, every Box has statistics of its own. Other parts pass through, as does
    whatever is under the key `"action_mask"`.

    Args:
        env: The vector env. With teams, each attribute below is a dict by team.
        epsilon: Added to the variance, so that nothing is divided by 0.
        clip: If given, results are kept between `-clip` and `clip`.

    Attributes:
        update_running_mean: Set it to False to freeze the statistics.
        obs_rms: Gymnasium's `RunningMeanStd`, with `mean`, `var` and `count`. For a Dict or Tuple
            they are nested as an observation is, with None for the parts that pass through.
    """

    def __init__(
        self, env: AnyVectorEnv, epsilon: float = 1e-8, *, clip: float | None = None
    ) -> None:
        super().__init__(env)
        self._make_parts(lambda rows: _ObservationScaler(rows, epsilon, clip))
        normal = (part.single_observation_space for part in self.by_team.values())
        self.single_observation_space = self._handle.form.join_spaces(normal)


class _ObservationScaler(Scaler):
    """Normalises one team's observations."""

    def __init__(self, rows: TeamRows, epsilon: float, clip: float | None) -> None:
        super().__init__(epsilon, clip)
        self._width = len(rows.agents)
        self._tree = tree = SpaceTree(rows.observation_space)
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
        self._shown = np.zeros(rows.num_rows, np.bool_)  # the rows that are not padding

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

    def _stage(self) -> Normalize:
        """What normalises by the statistics as they stand."""
        statistics = [leaf.pick(self.obs_rms) for leaf in self._tree.leaves]
        return Normalize(self._tree, statistics, self.epsilon, self.clip)

    def _save_attributes(self) -> State:
        return {**super()._save_attributes(), "shown": self._shown}

    def _load_attributes(self, saved: State) -> None:
        super()._load_attributes(saved)
        self._shown = saved["shown"]

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        # The other copies repeat their last observations, which have been counted.
        self._shown = change.live | (self._shown & ~change.began.repeat(self._width))
        return self._normalize_batch(observations, change.started, self._shown)

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        if "final_obs" in infos:
            finals = infos["final_obs"] = infos["final_obs"].copy()
            new = finals[infos["_final_obs"] > (change.vanished | change.repeated)]
            for leaf in self._boxes:
                self._learn(leaf.pick(self.obs_rms), np.array([*map(leaf.pick, new)]))
            stage = self._stage()
            for place in np.flatnonzero(infos["_final_obs"]):
                finals[place] = stage.apply(finals[place], not change.vanished[place])
        self._shown[change.rows] = shown = change.observed
        unseen = change.live | (shown > change.repeated)
        observations = self._normalize_batch(observations, unseen, shown)
        return observations, rewards, terminated, truncated, infos

    def _normalize_batch(self, observations: Any, new: Flags, shown: Flags) -> Any:
        for leaf in self._boxes if self.update_running_mean else ():
            self._learn(leaf.pick(self.obs_rms), leaf.pick(observations)[new])
        return self._stage().apply(observations, shown)


@stages_of.register
def _stages(wrapper: NormalizeObservation, team: str) -> list[Stage]:
    return [wrapper.by_team[team]._stage().snapshot()]

"""Reward normalisation that ignores padding."""

from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from supersuit_next._core.arguments import number
from supersuit_next._core.batch import Change, StepResult
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.states import State
from supersuit_next._policies.frozen.layers import no_preprocessing
from supersuit_next._preprocess.stages import scaled
from supersuit_next.wrappers._base import AnyVectorEnv
from supersuit_next.wrappers._per_team import TeamRows
from supersuit_next.wrappers._running import Normalizer, Scaler


@no_preprocessing
class NormalizeReward(Normalizer["_RewardScaler"]):
    """Divides rewards by the running standard deviation of agents' discounted returns.

    All rows share the statistics, and only real transitions count. A wait is part of the transition
    before it. A row's discounted return starts from 0 with each episode of its agent, however the
    last one ended. A reward that is NaN or infinite is passed on, but enters neither that return
    nor the statistics.

    Args:
        env: The vector env. With teams, each attribute below is a dict by team.
        gamma: The discount.
        epsilon: Added to the variance, so that nothing is divided by 0.
        clip: If given, results are kept between `-clip` and `clip`.

    Attributes:
        update_running_mean: Set it to False to freeze the statistics.
        return_rms: Gymnasium's `RunningMeanStd`, with `mean`, `var` and `count`.
        accumulated_reward: Each row's discounted return.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        *,
        clip: float | None = None,
    ) -> None:
        super().__init__(env)
        self._make_parts(lambda rows: _RewardScaler(rows, gamma, epsilon, clip))


class _RewardScaler(Scaler):
    """Normalises one team's rewards."""

    def __init__(self, rows: TeamRows, gamma: float, epsilon: float, clip: float | None) -> None:
        super().__init__(epsilon, clip)
        self.gamma = number("gamma", gamma, "from 0 to 1", lambda value: 0 <= value <= 1)
        self.return_rms = RunningMeanStd()  # type: ignore[no-untyped-call]
        self.accumulated_reward = np.zeros(rows.num_rows)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return {"return": self.return_rms}

    def _settings(self) -> State:
        return {**super()._settings(), "gamma": self.gamma}

    def _save_attributes(self) -> State:
        return {**super()._save_attributes(), "accumulated_reward": self.accumulated_reward}

    def _load_attributes(self, saved: State) -> None:
        super()._load_attributes(saved)
        self.accumulated_reward = saved["accumulated_reward"]

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        self.accumulated_reward[change.started | ~(change.live | change.waits)] = 0
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        observations, rewards, terminated, truncated, infos = result
        finite = np.isfinite(rewards)
        discounts = np.where(change.acted, self.gamma, 1)  # a wait is part of the step before it
        returns = self.accumulated_reward[change.rows] * discounts + np.where(finite, rewards, 0)
        self._learn(self.return_rms, returns[(change.played > change.waits) & finite])
        self.accumulated_reward[change.rows] = np.where(change.played > change.finished, returns, 0)
        rewards = scaled(rewards, self.return_rms.var, self.epsilon, self.clip)
        return observations, rewards, terminated, truncated, infos

"""What the two normalising wrappers share: running statistics, frozen, saved and restored."""

from typing import Any, TypeVar

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd, update_mean_var_count_from_moments
from numpy.typing import NDArray

from supersuit_next._core.arguments import positive
from supersuit_next._core.files import FilePath
from supersuit_next._core.states import State
from supersuit_next._resume.state_dict import Saved
from supersuit_next._resume.statistics import load_statistics, save_statistics
from supersuit_next.wrappers._per_team import PerTeamWrapper

_Scaler = TypeVar("_Scaler", bound="Scaler")


class Scaler(Saved):
    """One team's running statistics, and what scales by them."""

    def __init__(self, epsilon: float, clip: float | None) -> None:
        self.update_running_mean = True
        self.epsilon = positive("epsilon", epsilon)
        self.clip = None if clip is None else positive("clip", clip)

    def save(self, path: FilePath) -> None:
        """Write this team's statistics, as the wrapper's `save` does."""
        save_statistics({"": self}, path)

    def load(self, path: FilePath) -> None:
        """Take this team's statistics, as the wrapper's `load` does."""
        load_statistics({"": self}, path)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        """The statistics, under the names that they have in a file."""
        raise NotImplementedError

    def _settings(self) -> State:
        return {"epsilon": self.epsilon, "clip": self.clip}

    def _save_attributes(self) -> State:
        moments = {name: (x.count, x.mean, x.var) for name, x in self._statistics().items()}
        return {"update_running_mean": self.update_running_mean, "moments": moments}

    def _load_attributes(self, saved: State) -> None:
        self.update_running_mean = saved["update_running_mean"]
        for name, rms in self._statistics().items():
            rms.count, rms.mean, rms.var = saved["moments"][name]

    def _learn(self, rms: RunningMeanStd, samples: NDArray[Any]) -> None:
        if not (self.update_running_mean and len(samples)):
            return
        if np.isfinite(samples).all():
            rms.update(samples.astype(np.float64, copy=False))  # type: ignore[no-untyped-call]
        else:
            _learn_finite_values(rms, samples.astype(np.float64))


class Normalizer(PerTeamWrapper[_Scaler]):
    """A wrapper that scales by running statistics, of which each team has its own."""

    def save(self, path: FilePath) -> None:
        """Write the statistics to a JSON file. If that fails, an earlier file is left whole.

        The wrapper's arguments are recorded too, but not whether the statistics are frozen. With
        teams, `by_team[team].save` writes those of one team.
        """
        save_statistics(self._scalers(), path)

    def load(self, path: FilePath) -> None:
        """Take the statistics from a file that `save` wrote. If it is refused, none changes.

        The number of copies may differ. Set `update_running_mean = False` to keep them as loaded.
        A file that was saved with another `epsilon`, `clip` or `gamma` is refused.
        """
        load_statistics(self._scalers(), path)

    def _scalers(self) -> dict[str, Scaler]:
        has_teams = self._handle.form.names is not None
        return {f"{team}/" if has_teams else "": part for team, part in self.by_team.items()}


def _learn_finite_values(rms: RunningMeanStd, samples: NDArray[np.float64]) -> None:
    """Update each feature from its finite values alone. A single NaN would stay for good."""
    finite = np.isfinite(samples)
    counts = finite.sum(axis=0)
    mean = np.where(finite, samples, 0).sum(axis=0) / np.maximum(counts, 1)
    var = np.square(np.where(finite, samples - mean, 0)).sum(axis=0) / np.maximum(counts, 1)
    rms.mean, rms.var, _ = update_mean_var_count_from_moments(  # type: ignore[no-untyped-call]
        rms.mean, rms.var, rms.count, mean, var, counts
    )
    rms.count += int(counts.max())  # the features share one count

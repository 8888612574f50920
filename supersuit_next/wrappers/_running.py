"""What the two normalising wrappers share: running statistics, frozen, saved and restored."""

import json
from typing import Any

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd
from numpy.typing import NDArray

from supersuit_next._util.arguments import positive
from supersuit_next._util.errors import VecEnvValueError
from supersuit_next.wrappers._base import AnyVectorEnv, MultiAgentVecWrapper
from supersuit_next.wrappers._files import FilePath, explained, read_path, replacing

_FORMAT = "supersuit_next running statistics"
_VERSION = 1


class Normalizer(MultiAgentVecWrapper):
    """A wrapper that scales by running statistics."""

    update_running_mean = True

    def __init__(self, env: AnyVectorEnv, epsilon: float, clip: float | None) -> None:
        super().__init__(env)
        self.epsilon = positive("epsilon", epsilon)
        self.clip = None if clip is None else positive("clip", clip)

    def save(self, path: FilePath) -> None:
        """Write the statistics to a JSON file. If that fails, an earlier file is left whole.

        Only the statistics are saved: not the arguments, nor whether they are frozen.
        """
        save_statistics(self._statistics(), path)

    def load(self, path: FilePath) -> None:
        """Take the statistics from a file that `save` wrote. If it is refused, none changes.

        The number of copies may differ. Set `update_running_mean = False` to keep them as loaded.
        """
        load_statistics(self._statistics(), path)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        """The statistics, under the names that they have in a file."""
        raise NotImplementedError

    def _learn(self, rms: RunningMeanStd, samples: NDArray[Any]) -> None:
        if self.update_running_mean and len(samples):
            rms.update(samples.astype(np.float64, copy=False))  # type: ignore[no-untyped-call]

    def _scale(self, rms: RunningMeanStd, values: NDArray[Any]) -> NDArray[np.float32]:
        scaled = np.asarray(values / np.sqrt(rms.var + self.epsilon), np.float32)
        return scaled if self.clip is None else scaled.clip(-self.clip, self.clip, out=scaled)


def save_statistics(ours: dict[str, RunningMeanStd], path: FilePath) -> None:
    """Write them under their names."""
    entries = {
        name: {"count": float(rms.count), "mean": rms.mean.tolist(), "var": rms.var.tolist()}
        for name, rms in ours.items()
    }
    try:
        stored = {"format": _FORMAT, "version": _VERSION, "statistics": entries}
        text = json.dumps(stored, allow_nan=False)
    except ValueError:
        raise VecEnvValueError(
            "The statistics are not finite, so they were not saved. Make the vector env with "
            "check=True to find the first NaN that an env returns."
        ) from None
    with replacing(read_path("path", path)) as draft:
        draft.write_text(text, encoding="utf-8")


def load_statistics(ours: dict[str, RunningMeanStd], path: FilePath) -> None:
    """Change all of them to those in the file, or none."""
    file = read_path("path", path)
    with explained(f"read {file}"):
        content = file.read_bytes()
    try:
        loaded = _parse(content, {name: np.shape(rms.mean) for name, rms in ours.items()})
    except VecEnvValueError as error:
        raise VecEnvValueError(f"Cannot load {file}: {error}") from None
    for name, rms in ours.items():
        rms.count, rms.mean, rms.var = loaded[name]


def _parse(content: bytes, shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[Any, Any, Any]]:
    """The count, mean and variance under each name, which must be those of `shapes`."""
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        raise VecEnvValueError("it is damaged, or was not written by a normalising wrapper's save.")
    if stored.get("version") != _VERSION:
        raise VecEnvValueError(
            f"its format is version {stored.get('version')!r}, and this release reads version "
            f"{_VERSION}. Load it with the release that wrote it, or a later one."
        )
    try:
        loaded = {
            name: (
                float(each["count"]),
                np.array(each["mean"], float),
                np.array(each["var"], float),
            )
            for name, each in stored["statistics"].items()
        }
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise VecEnvValueError("it is damaged: a count, mean or var is missing or wrong.") from None
    found = {name: mean.shape for name, (_, mean, _) in loaded.items()}
    if found != shapes:
        raise VecEnvValueError(
            f"expected statistics of the shapes {shapes}, but it has {found}. Load it into the "
            "same kind of wrapper, over the same env and wrappers, as saved it."
        )
    for name, (count, mean, var) in loaded.items():
        finite = np.isfinite(count) and np.isfinite(mean).all() and np.isfinite(var).all()
        if not (finite and count > 0 and var.shape == mean.shape and (var >= 0).all()):
            raise VecEnvValueError(f"it is damaged: the statistics of {name} are impossible.")
    return loaded

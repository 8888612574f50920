"""The JSON file of a normalising wrapper's running statistics. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.files import FilePath, read_path, replacing
from supersuit_next._core.states import State, damaged
from supersuit_next._resume import version_1
from supersuit_next._resume.envelope import STATISTICS, json_file


class Scaler(Protocol):
    """Whatever keeps running statistics."""

    def _statistics(self) -> dict[str, RunningMeanStd]: ...

    def _settings(self) -> State: ...


def save_statistics(scalers: Mapping[str, Scaler], path: FilePath) -> None:
    """Write the statistics and settings. Each scaler's key begins the names of its entries."""
    entries = {
        name: {"count": float(rms.count), "mean": rms.mean.tolist(), "var": rms.var.tolist(), **own}
        for name, (rms, own) in _entries(scalers).items()
    }
    try:
        stored = {"format": STATISTICS.name, "version": STATISTICS.version, "statistics": entries}
        text = json.dumps(stored, allow_nan=False, default=float)
    except ValueError:
        raise VecEnvValueError(
            "The statistics are not finite, so they were not saved. Load earlier ones, or make a "
            "new wrapper."
        ) from None
    with replacing(read_path("path", path)) as draft:
        draft.write_text(text, encoding="utf-8")


def load_statistics(scalers: Mapping[str, Scaler], path: FilePath) -> None:
    """Change all their statistics to those in the file, or none."""
    ours = _entries(scalers)
    settings = {name: own for name, (_, own) in ours.items()}
    with json_file(path) as stored:
        version, entries = STATISTICS.version_of(stored), stored["statistics"]
        if version == 1:
            entries = version_1.statistics(entries, settings)
        loaded = _parse(entries, {name: np.shape(rms.mean) for name, (rms, _) in ours.items()})
        for name, own in settings.items():
            _require_same_settings(entries[name], own)
    for name, (rms, _) in ours.items():
        rms.count, rms.mean, rms.var = loaded[name]


def _entries(scalers: Mapping[str, Scaler]) -> dict[str, tuple[RunningMeanStd, State]]:
    return {
        prefix + name: (rms, scaler._settings())  # noqa: SLF001
        for prefix, scaler in scalers.items()
        for name, rms in scaler._statistics().items()  # noqa: SLF001
    }


def _require_same_settings(entry: State, settings: State) -> None:
    """Under other settings the same statistics give other results."""
    if keys := [key for key, here in settings.items() if entry[key] != here]:
        saved, here = (", ".join(f"{key}={x[key]!r}" for key in keys) for x in (entry, settings))
        raise VecEnvValueError(
            f"it was saved with {saved}, but this wrapper has {here}, which would give other "
            f"results. Make the wrapper with {saved}."
        )


def _parse(entries: State, shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[Any, Any, Any]]:
    """The count, mean and variance under each name, which must be those of `shapes`."""
    loaded = {
        name: (float(each["count"]), np.array(each["mean"], float), np.array(each["var"], float))
        for name, each in entries.items()
    }
    found = {name: mean.shape for name, (_, mean, _) in loaded.items()}
    if found != shapes:
        raise VecEnvValueError(
            f"expected statistics of the shapes {shapes}, but it has {found}. Load it into the "
            "same kind of wrapper, over the same env and wrappers, as saved it."
        )
    for name, (count, mean, var) in loaded.items():
        finite = np.isfinite(count) and np.isfinite(mean).all() and np.isfinite(var).all()
        if not (finite and count > 0 and var.shape == mean.shape and (var >= 0).all()):
            raise damaged(f"the statistics of {name} are impossible")
    return loaded

"""The error for a name that SuperSuit once had, or never had."""

from collections.abc import Iterable
from typing import NoReturn

from supersuit_next._core.errors import VecEnvAttributeError, VecEnvError, VecEnvImportError

_INTERNALS = {  # of supersuit.vector, with what to use instead
    "SBVecEnvWrapper": "SB3VecEnvWrapper, with Stable-Baselines3",
    "SharedArray": "multiprocessing.shared_memory",
    "SpaceWrapper": "the space's own shape and dtype",
    "call_wrap": "functools.partial",
}


class DeprecatedWrapper(VecEnvImportError):
    """A name, or a version of one, is no longer offered. The message says what to use."""


def vectorize_aec_env_v0(aec_env: object, num_envs: int, num_cpus: int = 0) -> NoReturn:
    """Raise `DeprecatedWrapper`: `make_turn_based` takes its place."""
    raise DeprecatedWrapper(
        "vectorize_aec_env_v0 is not offered, because it loses the rewards that arrive on another "
        "player's turn. Use make_turn_based(factory, num_copies), and its view(seat, opponents) "
        "for a single-agent trainer."
    )


def stable_baselines_vec_env_v0(
    env: object, num_envs: int, multiprocessing: bool = False
) -> NoReturn:
    """Raise `DeprecatedWrapper`: use `stable_baselines3_vec_env_v0`."""
    raise no_tensorflow("stable_baselines_vec_env_v0", "stable_baselines3_vec_env_v0")


def no_tensorflow(old: str, new: str) -> DeprecatedWrapper:
    """What to raise when the first Stable Baselines is asked for."""
    return DeprecatedWrapper(
        f"{old} is not offered, because it is for the TensorFlow 1 Stable Baselines. Use {new}."
    )


def missing_name(name: str, offered: Iterable[str]) -> VecEnvError:
    """What to raise when `name` is not among those `offered`.

    An older version of an offered name gets an ImportError, because `from ... import` replaces
    the message of an AttributeError with its own. Any other name gets an AttributeError, so that
    `hasattr` and tools that probe modules work.
    """
    stem, _, version = name.rpartition("_v")
    current = sorted({each for each in offered if each[:-1] == f"{stem}_v"})
    if current and version.isdecimal() and int(version) < int(current[0][-1]):
        return DeprecatedWrapper(
            f"{name} is an old version that is no longer offered. Use {' or '.join(current)}."
        )
    if name in _INTERNALS:
        return DeprecatedWrapper(f"{name} is not offered. Use {_INTERNALS[name]}.")
    hint = f" Did you mean {' or '.join(current)}?" if current and name not in current else ""
    return VecEnvAttributeError(f"supersuit_next has no attribute {name!r}.{hint}")

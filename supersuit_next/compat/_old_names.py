"""The error for a name that SuperSuit once had, or never had."""

from __future__ import annotations

from collections.abc import Iterable

from supersuit_next._errors import VecEnvAttributeError, VecEnvError, VecEnvImportError

_VECTOR_NAMES = ("concat_vec_envs_v1", "pettingzoo_env_to_vec_env_v1")
_MODULES = ("generic_wrappers", "lambda_wrappers", "multiagent_wrappers")


class DeprecatedWrapper(VecEnvImportError):
    """An old version of a wrapper was asked for. The message names the current one."""


def missing_name(name: str, offered: Iterable[str]) -> VecEnvError:
    """What to raise when `name` is not among those `offered`.

    An older version of an offered name gets an ImportError, because `from ... import` replaces
    the message of an AttributeError with its own. Any other name gets an AttributeError, so that
    `hasattr` and tools that probe modules work.
    """
    stem, _, version = name.rpartition("_v")
    current = sorted({each for each in (*offered, *_VECTOR_NAMES) if each[:-1] == f"{stem}_v"})
    if current and version.isdecimal() and int(version) < int(current[0][-1]):
        return DeprecatedWrapper(
            f"{name} is an old version that is no longer offered. Use {' or '.join(current)}."
        )
    if name in _MODULES:
        return VecEnvAttributeError(
            f"There is no module {name!r}. Import its wrappers from supersuit_next.compat."
        )
    hint = f" Did you mean {' or '.join(current)}?" if current and name not in current else ""
    return VecEnvAttributeError(f"supersuit_next has no attribute {name!r}.{hint}")

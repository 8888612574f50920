"""The envs that PettingZoo and Gymnasium have registered."""

import contextlib
import dataclasses
import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import pettingzoo
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from supersuit_next._core.errors import VecEnvValueError

_PETTINGZOO_HAS_IDS = hasattr(pettingzoo, "parallel_registry")  # since 1.27
_OTHER_KIND = {
    "aec": "parallel env, so use make_vec",
    "parallel": "turn-based (AEC) env, so use make_turn_based",
}


def look_up(name: str, kind: str = "parallel") -> tuple[Callable[..., Any], Any]:
    """The `make` function for an id, and the entry to give it.

    PettingZoo's registry of that `kind` comes first, and then Gymnasium's. As in `gymnasium.make`,
    `"module:id"` imports the module, and an id with no version means the latest.
    """
    module, _, env_id = name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise VecEnvValueError(
                f"The id {name!r} names a module that could not be imported ({error}). Install "
                "it, or correct the name before the colon."
            ) from error
    missing = "PettingZoo has ids only from 1.27 on."
    if _PETTINGZOO_HAS_IDS:
        from pettingzoo.env_registry.exceptions import PettingZooRegistryError

        try:
            return partial(pettingzoo.make, kind), portable(pettingzoo.spec(kind, env_id))  # type: ignore[arg-type]
        except PettingZooRegistryError as error:
            missing = f"PettingZoo says: {error}"
        with contextlib.suppress(PettingZooRegistryError):
            pettingzoo.spec("parallel" if kind == "aec" else "aec", env_id)
            raise VecEnvValueError(f"{name!r} is a {_OTHER_KIND[kind]}.")
    try:
        namespace, base, version = parse_env_id(env_id)
        if version is None:
            env_id = get_env_id(namespace, base, find_highest_version(namespace, base))
        return gymnasium.make, portable(gymnasium.spec(env_id))
    except gymnasium.error.Error as error:
        raise VecEnvValueError(
            f"No {kind} env is registered as {name!r}. Put the package that registers it in front, "
            f'as in "package:{env_id}", or pass a factory.\nGymnasium says: {error}\n{missing}'
        ) from error


def portable(spec: Any) -> Any:
    """An entry that also works in a worker, whose `__main__` is not the user's script."""
    module, _, name = str(spec.entry_point).partition(":")
    if module == "__main__" and hasattr(sys.modules[module], name):
        return dataclasses.replace(spec, entry_point=getattr(sys.modules[module], name))
    return spec


def registries() -> list[dict[str, Any]]:
    """Each library's entries by id."""
    if not _PETTINGZOO_HAS_IDS:
        return [gymnasium.registry]
    return [gymnasium.registry, pettingzoo.parallel_registry, pettingzoo.aec_registry]

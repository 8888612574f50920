"""For SB3's and SuperSuit's interfaces, which need same-step resets and a dict of infos per row."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from supersuit_next._core.errors import VecEnvError, VecEnvValueError
from supersuit_next._core.infos import unbatch_infos
from supersuit_next._core.options import read_mode
from supersuit_next._engine.engine import Engine
from supersuit_next._vector.vector_env import MultiAgentVecEnv

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class Ending(NamedTuple):
    """The last observation and info of an agent that has just finished."""

    observation: Any
    info: dict[str, Any]


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options with SAME_STEP selected. Asking for another mode is an error."""
    require(given.get("autoreset_mode", AutoresetMode.SAME_STEP))
    return {**given, "autoreset_mode": AutoresetMode.SAME_STEP}


def vector_env(engine: Engine) -> MultiAgentVecEnv:
    """The engine's vector env, unless a factory's one-copy vector env asked for another mode."""
    envs = MultiAgentVecEnv(engine)
    with closed_on_error(envs):
        options(engine.spec.options)
    return envs


def require(mode: Any) -> None:
    """Raise unless the autoreset mode is SAME_STEP."""
    mode = read_mode(mode)
    if mode is not AutoresetMode.SAME_STEP:
        raise VecEnvValueError(
            "Stable-Baselines3 and SuperSuit's names need autoreset_mode SAME_STEP, but got "
            f'{mode.name}. Make the vector env with autoreset_mode="SameStep".'
        )


@contextmanager
def closed_on_error(envs: MultiAgentVecEnv) -> Iterator[None]:
    """Close the vector env if the block raises, and let no second error hide the first."""
    try:
        yield
    except BaseException:
        with suppress(VecEnvError):
            envs.close()
        raise


def split_infos(
    infos: Mapping[str, Any], num_rows: int
) -> tuple[list[dict[str, Any]], dict[int, Ending]]:
    """A new dict for each row's current observation, and by row the endings of this step."""
    if "final_obs" not in infos:
        return unbatch_infos(infos, num_rows), {}
    last_observations = infos["final_obs"]
    last_infos = unbatch_infos(infos["final_info"], num_rows)
    endings = {
        row: Ending(last_observations[row], last_infos[row])
        for row in np.flatnonzero(infos["_final_obs"]).tolist()
    }
    current = {key: value for key, value in infos.items() if key not in _FINAL_KEYS}
    return unbatch_infos(current, num_rows), endings

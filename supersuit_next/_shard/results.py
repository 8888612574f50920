"""Reading what an env returned: whether it keeps the API, who is live, and whose info is whose."""

import traceback
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from supersuit_next import _preprocess as transforms
from supersuit_next._core.agents import agent_rewards
from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvError, VecEnvTypeError, VecEnvValueError, env_error
from supersuit_next._core.layout import Agent

_FLAGS = ("terminations", "truncations")  # every key of these must be an agent
_FIELDS = {
    "reset": ("observations", "infos"),
    "step": ("observations", "rewards", *_FLAGS, "infos"),
}


def stepping_error(copy: int, doing: str, error: Exception) -> VecEnvError:
    """The error for an exception out of an env's `step` or `reset`.

    If one of our wrappers refused what the env gave it, or could not read it, the env has not
    crashed. That is bad data and no `EnvError`, so that a restart does not hide it.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_wrapper = frame.f_globals.get("__package__") == transforms.__name__
    if isinstance(error, VecEnvValueError | VecEnvTypeError):
        return type(error)(f"Copy {copy}, in {doing}: {error}")
    if in_wrapper and isinstance(error, ValueError | TypeError | AttributeError | LookupError):
        return VecEnvValueError(
            f"Copy {copy}: a wrapper could not read what {doing} returned ({error!r}). Run the env "
            "without pad, agent_id and preprocessing wrappers to see what is wrong with it."
        )
    return env_error(copy, doing, error)


def check_result(copy: int, known: frozenset[Agent], method: str, result: Any) -> None:
    """Raise unless `result` has the dicts that the env's `method` must return."""
    fields = _FIELDS[method]
    if not isinstance(result, tuple | list) or len(result) != len(fields):
        found = f"{len(result)} values" if isinstance(result, tuple) else brief(result)
        raise VecEnvTypeError(
            f"Copy {copy}: expected {method}() to return {len(fields)} values "
            f"({', '.join(fields)}), got {found}. Update an env with the old API, in which step() "
            "returns 4 values and reset() returns observations alone."
        )
    for name, value in zip(fields, result, strict=True):
        if not isinstance(value, (dict, Mapping)):  # `dict` first, because it is quick to test
            raise VecEnvTypeError(
                f"Copy {copy}: expected {method}() to return its {name} as a dict by agent, got "
                f"{brief(value)}."
            )
        if name in _FLAGS:
            check_known(copy, known, f"the {name}", value)


def check_known(copy: int, known: frozenset[Agent], where: str, agents: Collection[Agent]) -> None:
    """Raise if one of `agents` has no row."""
    if not known.issuperset(agents):
        stranger = next(agent for agent in agents if agent not in known)
        raise VecEnvValueError(
            f"Copy {copy}: agent {stranger!r} is in {where}, but expected only possible_agents "
            f"({brief(sorted(known, key=str))}). List every agent that can appear there."
        )


def known_rewards(
    copy: int, known: frozenset[Agent], acted: Collection[Agent], rewards: Mapping[Any, Any]
) -> Mapping[Agent, Any]:
    """`agent_rewards`, with the copy named in its error."""
    try:
        return agent_rewards(rewards, known, acted)
    except VecEnvValueError as error:
        raise VecEnvValueError(f"Copy {copy}: {error}") from None


def stray_reward(copy: int, agent: Agent, reward: Any) -> VecEnvValueError:
    """The error for a reward that has no episode to go to."""
    return VecEnvValueError(
        f"Copy {copy}, agent {agent!r}: the env paid it {reward} while it was out of the game, so "
        'the reward would be lost. Pass finish="together", which keeps every agent in its episode '
        "until the game ends, as black_death_v3 does under SuperSuit's names. If such "
        'rewards mean nothing, pass finish="alone" to drop them.'
    )


def turnover(
    staying: Collection[Agent],
    lingering: Collection[Agent],
    listed: Sequence[Agent],
    result: Sequence[Mapping[Agent, Any]],
) -> tuple[set[Agent], dict[Agent, tuple[bool, bool]]]:
    """Who acts after a step, and `(terminated, truncated)` for each agent that finished.

    Args:
        staying: The agents that were in the game before the step, and do not wait after it.
        lingering: Those that had finished but were still in `env.agents`.
        listed: `env.agents` after the step.
        result: What `step` returned.
    """
    observations, _, terminations, truncations, _ = result
    live = {
        agent
        for agent in listed
        if not (terminations.get(agent) or truncations.get(agent))
        and (agent not in lingering or observations.get(agent) is not None)
    }
    finished = {}
    for agent in staying:
        if agent not in live:
            truncated = bool(truncations.get(agent))
            finished[agent] = (bool(terminations.get(agent)) or not truncated, truncated)
    return live, finished


def agent_infos(
    copy: int, known: frozenset[Agent], agents: Sequence[Agent], infos: Mapping[Any, Any]
) -> Sequence[Mapping[Any, Any]]:
    """An info for each of `agents`: its own, with the entries that are no agent's."""
    common = {} if known.issuperset(infos) else {k: v for k, v in infos.items() if k not in known}
    result: list[Mapping[Any, Any]] = []
    for agent in agents:
        own = infos.get(agent)
        if own is None:
            own = {}
        elif not isinstance(own, dict | Mapping):
            raise VecEnvTypeError(
                f"Copy {copy}, agent {agent!r}: expected its info to be a dict, got {brief(own)}."
            )
        if common and (clash := common.keys() & own.keys()):
            raise VecEnvValueError(
                f"Copy {copy}, agent {agent!r}: the info key {clash.pop()!r} is both in its own "
                "info and beside the agents' infos. Rename one of them."
            )
        result.append({**own, **common} if common else own)
    return result

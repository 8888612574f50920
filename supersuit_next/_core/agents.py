"""Agents as envs give them, and the keys that only look like agents, such as `"__all__"`."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvValueError

ALL = "__all__"
_ALIKE = 0.8  # from this similarity on, a name is taken for a misspelling, as "agent0" is


def agents_in(names: Iterable[Any]) -> list[Any]:
    """The names as a list, without `"__all__"`."""
    return [name for name in names if name != ALL]


def agent_rewards(
    rewards: Mapping[Any, Any], known: frozenset[Any], acted: Collection[Any]
) -> Mapping[Any, Any]:
    """A step's rewards without the entries that are no agent's, such as a "total".

    Args:
        rewards: As the env gave them.
        known: The env's `possible_agents`. If it lists none, any key may be an agent.
        acted: The agents that were in the game during the step.

    Raises:
        VecEnvValueError: Such an entry may be a misspelt agent, whose reward would be lost. That
            is so if it resembles an agent's name, or if one of `acted` has no entry.
    """
    if not known or known.issuperset(rewards):
        return rewards
    unpaid = [agent for agent in agents_in(acted) if agent not in rewards]
    for key in agents_in(rewards):
        if key not in known and (unpaid or _resembles_an_agent(key, known)):
            raise VecEnvValueError(
                f"agent {key!r} is in the rewards, but expected only possible_agents "
                f"({brief(sorted(known, key=str))}). Correct its name, or list it there. If it is "
                'no agent, give it a name unlike theirs, such as "total", and give every agent in '
                "the game a reward of its own."
            )
    return {agent: reward for agent, reward in rewards.items() if agent in known}


@lru_cache(maxsize=64)
def _resembles_an_agent(key: Any, known: frozenset[Any]) -> bool:
    if not isinstance(key, str) or key.isdigit():  # an index
        return True
    names = [str(agent).casefold() for agent in known]
    return bool(get_close_matches(key.casefold(), names, cutoff=_ALIKE))


def has_terminated(
    agent: Any,
    listed: Collection[Any],
    terminations: Mapping[Any, Any],
    truncations: Mapping[Any, Any],
) -> bool:
    """Whether its flags say so, or it has left `listed` (`env.agents`) without being truncated."""
    if terminations.get(agent) or truncations.get(agent):
        return bool(terminations.get(agent))
    return bool(terminations.get(ALL) or not (truncations.get(ALL) or agent in listed))


def without_all(result: Any, agents: Collection[Any]) -> Any:
    """A step's result with no `"__all__"` among its rewards and flags.

    Where that flag is set, each of `agents` that has no flag of its own gets it. The others keep
    their own, because envs set `"__all__"` in both dicts however the game ended. A result of the
    wrong form is returned as it is, for the caller to refuse.
    """
    if not isinstance(result, tuple | list) or len(result) != 5:
        return result
    observations, *parts, infos = result
    are_dicts = all(isinstance(part, (dict, Mapping)) for part in parts)
    if not are_dicts or not any(ALL in part for part in parts):
        return result
    rewards, *flags = ({k: v for k, v in part.items() if k != ALL} for part in parts)
    unflagged = [agent for agent in agents if not any(own.get(agent) for own in flags)]
    for own, given in zip(flags, parts[1:], strict=True):
        if given.get(ALL):
            own.update(dict.fromkeys(unflagged, True))
    return observations, rewards, *flags, infos

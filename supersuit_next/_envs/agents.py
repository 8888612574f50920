"""Lists of agents as envs give them, and RLlib's `"__all__"`, which looks like one of them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

ALL = "__all__"


def agents_in(names: Iterable[Any]) -> list[Any]:
    """The agents in any sequence, as a list."""
    return [name for name in names if name != ALL]


def without_all(result: Any, agents: Collection[Any]) -> Any:
    """A step's result with no `"__all__"` among its rewards and flags.

    Where that flag is set, it goes to each of `agents` that has no flag of its own. The others keep
    theirs: envs set it in both dicts, however the game ended. A result of the wrong form passes on.
    """
    if not isinstance(result, tuple | list) or len(result) != 5:
        return result
    observations, *parts, infos = result
    if not all(isinstance(part, Mapping) for part in parts) or not any(ALL in p for p in parts):
        return result
    rewards, *flags = ({k: v for k, v in part.items() if k != ALL} for part in parts)
    unflagged = [agent for agent in agents if not any(own.get(agent) for own in flags)]
    for own, given in zip(flags, parts[1:], strict=True):
        if given.get(ALL):
            own.update(dict.fromkeys(unflagged, True))
    return observations, rewards, *flags, infos

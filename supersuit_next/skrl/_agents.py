"""The hook that gives skrl's agents the last observation of an episode.

skrl uses one tensor both as a step's outcome and to choose the next action, and at the end of a
game those differ. So our envs return the one to act on, and put the outcome in the infos. Importing
this module wraps every agent's `record_transition`, which then looks for it there. A call whose
infos lack it is passed on as it is.
"""

from collections.abc import Mapping
from functools import wraps
from typing import Any, NamedTuple

import torch
from skrl.agents.torch import Agent  # type: ignore[import-untyped]
from skrl.multi_agents.torch import MultiAgent  # type: ignore[import-untyped]

from supersuit_next._core.errors import VecEnvValueError

OUTCOME = "outcome_for_skrl"  # its key in the infos


class Outcome(NamedTuple):
    """What a step led to, if it ended an episode. Each is a tensor, or a dict of them by agent."""

    returned: Any  # the observations that the env returned in its place
    observations: Any
    states: Any


def _with_outcome(agent: Any, step: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `record_transition`, with the step's real outcome."""
    infos = dict(step["infos"])
    outcome, given = infos.pop(OUTCOME), step["next_observations"]
    if isinstance(given, torch.Tensor) and len(given) < len(outcome.returned):
        # Several agents train side by side, and each gets a slice of the rows.
        first = int(given.storage_offset()) // given.shape[1]
        rows = slice(first, first + len(given))
        outcome = Outcome(*(None if each is None else each[rows] for each in outcome))
    if not _is_same(given, outcome.returned):
        raise VecEnvValueError(
            "The observations were changed between the env and the agent, so an episode's last one "
            "would not match them. Change them in a wrapper inside sn.skrl.wrap, or in the agent's "
            "observation_preprocessor."
        )
    step = step | {"infos": infos, "next_observations": outcome.observations}
    step["next_states"] = outcome.states
    # Without this setting, an on-policy agent's returns run on into the next game.
    if (setting := getattr(agent.cfg, "time_limit_bootstrap", None)) is not None:
        by_agent = isinstance(setting, Mapping)
        agent.cfg.time_limit_bootstrap = dict.fromkeys(setting, True) if by_agent else True
        if any(kind.__name__.endswith("_RNN") for kind in type(agent).__mro__):
            # The recurrent ones bootstrap too, but stop a return only where it is terminated.
            step["terminated"] = step["terminated"] | step["truncated"]
    return step


def _is_same(given: Any, returned: Any) -> bool:
    if isinstance(returned, dict):
        return all(_is_same(given[agent], returned[agent]) for agent in given)
    return given.shape == returned.shape and torch.allclose(
        given.to(returned), returned, rtol=0, atol=0, equal_nan=True
    )


def _hook(kind: type[Any]) -> None:
    """Wrap the `record_transition` of this class, and of those that derive from it so far."""
    if (record := vars(kind).get("record_transition")) is not None:

        @wraps(record)
        def record_transition(self: Any, *args: Any, **step: Any) -> Any:
            if isinstance(step.get("infos"), dict) and OUTCOME in step["infos"]:
                step = _with_outcome(self, step)
            return record(self, *args, **step)

        kind.record_transition = record_transition
    for child in type.__subclasses__(kind):
        _hook(child)


def _hook_later_classes(base: Any) -> None:
    def init_subclass(kind: type[Any], /, **kwargs: Any) -> None:
        super(base, kind).__init_subclass__(**kwargs)
        _hook(kind)

    base.__init_subclass__ = classmethod(init_subclass)


for _base in (Agent, MultiAgent):
    _hook(_base)
    _hook_later_classes(_base)

"""Keeping the action masks in one env's results, and making a row of each agent's mask."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from itertools import compress
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pettingzoo import AECEnv

from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.layout import Agent, Team
from supersuit_next._core.spaces import MASK_KEYS, flat_mask, mask_paths, mask_width
from supersuit_next._preprocess.placement import Keys
from supersuit_next._preprocess.plan import Plan
from supersuit_next._shard.mask_route import MaskRoute
from supersuit_next._shard.simulator import MissingMasksError

_USUAL_KEY = MASK_KEYS[0]
_MASK_KEYS = frozenset(MASK_KEYS)
_BOOL = np.dtype(np.bool_)


def declared_masks(teams: Iterable[Team]) -> list[Keys]:
    """Where in an observation a mask may be: at its top, or deeper if the space has one there."""
    deeper = [path for team in teams for path in mask_paths(team.observation.space)]
    return list(dict.fromkeys([*((key,) for key in MASK_KEYS), *deeper]))


class MaskFinder:
    """Keeps the masks that came with a copy's last result, and asks the env for any others.

    `keep` runs at every step of an env that gives masks, whether or not anyone wants them. So it
    only copies them, and `legal` checks and converts them.

    Args:
        copy: Its index, for errors.
        env: With all its wrappers, or None if there is no env to ask.
        plan: What `pad` and `agent_id` do to its results.
        paths: As `declared_masks` gives them.

    Attributes:
        agents: Those whose masks are kept.
    """

    def __init__(self, copy: int, env: Any, plan: Plan, paths: Sequence[Keys]) -> None:
        self._copy, self._env, self._plan, self._paths = copy, env, plan, paths
        self._allowed: dict[str, NDArray[np.bool_]] = {}  # by team: the actions that agents have
        self.agents: list[Agent] = []
        self._masks: Any = []  # one for each of `agents`, stacked in an array if they are alike
        # The mask with which each was last truncated, and whether the result before had one.
        self._last: dict[Agent, tuple[Any, bool]] = {}

    @property
    def kept(self) -> dict[Agent, tuple[Any, bool]]:
        """By agent: its mask, and a flag of the saved format that is no longer read."""
        return {agent: (mask, False) for agent, mask in zip(self.agents, self._masks, strict=True)}

    @kept.setter
    def kept(self, kept: Mapping[Agent, tuple[Any, bool]]) -> None:
        self._store({agent: mask for agent, (mask, _) in kept.items()})

    def keep(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        """Copy the masks out of a result, before the env can reuse their memory.

        A mask in an agent's observation takes the place of one in its info.
        """
        masks = self._find(infos)
        if observations:
            masks |= self._find(observations)
        if masks or self.agents:
            self._store(masks)

    def keep_stacked(self, agents: list[Agent], masks: NDArray[Any]) -> None:
        """Keep these agents' masks from their infos, already copied into one array."""
        self.agents, self._masks = agents, masks

    def keep_last(
        self, agents: Iterable[Agent], observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> None:
        """Copy the masks of agents that were just truncated, for `last`. Call it before `keep`."""
        masks = self._find(infos) | self._find(observations)
        only_movers = bool(self.agents) and isinstance(self._env, AECEnv)  # one stands for all
        for agent in agents:
            self._last[agent] = snapshot(masks.get(agent)), only_movers or agent in self.agents

    def legal(self, team: Team, acting: Sequence[Agent]) -> NDArray[np.bool_]:
        """A mask for each of the team's rows. An agent with none may take any action it has.

        Args:
            team: Whose rows they are.
            acting: The agents that act next, in any order.
        """
        if (allowed := self._allowed.get(team.name)) is None:
            allowed = self._find_allowed(team)
        if not self.agents and self._route.has_none_for(acting):
            return allowed.copy()
        found = self._masks
        if acting != self.agents or not self._route.is_plain:
            kept = dict(zip(self.agents, found, strict=True)) if self.agents else {}
            found = self._route.masks(acting, kept)
        # Flat masks of 0 and 1 are converted all at once. Otherwise `_flat` takes each in turn.
        flags = _as_flags(found, (len(acting), allowed.shape[1]))
        if flags is not None and tuple(acting) == team.agents:
            return flags
        by_agent = dict(zip(acting, found if flags is None else flags, strict=True))
        masks = allowed.copy()
        for place, agent in enumerate(team.agents):
            if (mask := by_agent.get(agent)) is not None:
                masks[place] = self._flat(agent, mask) if flags is None else mask
        return masks

    def last(self, team: Team, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The masks of the last observations in the marked rows, as `Simulator.last_masks`."""
        agents = [*compress(team.agents, rows.tolist())]
        kept = {agent: mask for agent, (mask, _) in self._last.items() if mask is not None}
        found = self._route.masks(agents, kept, have_left=True)
        masks: NDArray[np.bool_] = self._find_allowed(team)[rows]
        missing = []
        for row, agent, mask in zip(masks, agents, found, strict=True):
            if mask is not None:
                row[:] = self._flat(agent, mask)
            elif self._last.get(agent, (None, False))[1] or self._route.has_method():
                row[:] = False
                missing.append(agent)
        if missing:
            raise MissingMasksError(
                f"Copy {self._copy}, agent {missing[0]!r}: the env gave no action mask for the "
                "observation on which this agent was truncated, so a learner cannot bootstrap "
                "from it. Have the env give that one too.",
                masks,
            )
        return masks

    def _find_allowed(self, team: Team) -> NDArray[np.bool_]:
        mask_width(team.action.space)  # which refuses a space that has no masks
        templates = [self._plan[agent].mask_placement.template for agent in team.agents]
        return self._allowed.setdefault(team.name, np.array(templates))

    @cached_property
    def _route(self) -> MaskRoute:
        return MaskRoute(self._copy, self._env, self._plan)

    def _flat(self, agent: Agent, mask: Any) -> NDArray[np.bool_]:
        space = self._plan[agent].action_space
        try:
            return flat_mask(mask, space)
        except ValueError:
            raise self._route.misfit(agent, mask, space) from None

    def _find(self, result: Mapping[Any, Any]) -> dict[Agent, Any]:
        """By agent: the masks in a step's observations, or in its infos. They are not copies."""
        masks: dict[Agent, Any] = {}
        for name, entry in result.items():
            if name in _MASK_KEYS:  # one entry beside the agents', with the masks of all
                masks.update(self._route.by_agent(entry))
            elif type(entry) is dict and (_USUAL_KEY in entry or not entry):  # as below, but quick
                if (mask := entry.get(_USUAL_KEY)) is not None:
                    masks[name] = mask
            elif type(entry) is not np.ndarray and (mask := self._look_in(entry)) is not None:
                masks[name] = mask
        return masks

    def _look_in(self, entry: Any) -> Any:
        """The mask in an agent's observation or info, or None."""
        is_mapping = isinstance(entry, (dict, Mapping))
        if not (is_mapping or isinstance(entry, (tuple, list))):
            return None
        for path in self._paths:
            may_be_there = (path[0] in entry) if is_mapping else (type(path[0]) is int)
            if may_be_there:
                with suppress(LookupError, TypeError):
                    return reduce(getitem, path, entry)
        return None

    def _store(self, masks: Mapping[Agent, Any]) -> None:
        self.agents = [*masks]
        stacked = as_numbers([*masks.values()])  # which copies them all in one call
        self._masks = [*map(snapshot, masks.values())] if stacked is None else stacked


def _as_flags(masks: Any, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
    """The masks as a new bool array, if they are flat ones of this shape, with only 0 and 1."""
    stacked = masks if type(masks) is np.ndarray else as_numbers(masks)
    if stacked is None or stacked.shape != shape:
        return None
    flags = stacked.astype(_BOOL)
    # On arrays this small, comparing bytes is several times as quick as NumPy's `==`.
    converted_back = flags if stacked.itemsize == 1 else flags.astype(stacked.dtype)
    return flags if converted_back.tobytes() == stacked.tobytes() else None

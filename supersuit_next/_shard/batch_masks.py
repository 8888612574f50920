"""The action masks of the copies that one `BatchedEnv` holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import cast
from supersuit_next._core.buffers import TeamBuffers
from supersuit_next._core.layout import Team
from supersuit_next._core.spaces import MASK_KEYS, MASKABLE, mask_width
from supersuit_next._envs.building import Built
from supersuit_next._shard.batch_call import BOOL, BatchCall, Chosen, Flags
from supersuit_next._shard.batch_lanes import Lane

_KEYS = frozenset(MASK_KEYS)


class BatchMasks:
    """Keeps the masks that came with each copy's last result.

    Args:
        built: Any one of the copies.
        teams: Each team, with its buffers as `(copies, agents, ...)`.
        lanes: Those of the actions.
    """

    def __init__(
        self, built: Built, teams: Sequence[tuple[Team, TeamBuffers]], lanes: Sequence[Lane]
    ) -> None:
        self._teams = [arrays for _, arrays in teams]
        self._lanes = [lane for lane in lanes if isinstance(lane.tree.space, MASKABLE)]
        # The rest are by team.
        self._unmasked = {lane.team: _unmasked(built, teams[lane.team][0]) for lane in self._lanes}
        self._observed = {
            index: found for index, team in enumerate(teams) if (found := _observed(*team))
        }
        self._kept: dict[int, Flags] = {}  # for every slot, once any mask has come

    def keep(self, call: BatchCall, num_slots: int) -> None:
        """Copy the masks from the first that has any: the result, its observations, its infos.

        The rows must be written already.
        """
        result, in_infos = call.result, None
        if result.infos:
            in_infos = next((result.infos[key] for key in MASK_KEYS if key in result.infos), None)
        if result.action_masks is None and in_infos is None and not self._observed:
            if call.method == "reset":
                _refuse_undeclared(call)
            for team, kept in self._kept.items():
                kept[call.chosen.slots] = self._unmasked[team]
            return
        for lane in self._lanes:
            if lane.team not in self._kept:
                self._kept[lane.team] = np.tile(self._unmasked[lane.team], (num_slots, 1, 1))
            # Only Discrete actions are ever padded, so an agent's own choices come first.
            cells = call.chosen.slots, lane.places, slice(mask_width(lane.tree.space))
            self._kept[lane.team][cells] = self._read(call, lane, in_infos)

    def legal(self, chosen: Chosen, team: int) -> Flags:
        """A mask for each of the team's rows. One that does not act may take any action it has."""
        unmasked = self._unmasked[team]
        if team not in self._kept:
            return np.tile(unmasked, (len(chosen.copies), 1))
        acting = self._teams[team].acts_next[chosen.where][..., None]
        masks = np.where(acting, self._kept[team][chosen.slots], unmasked)
        return masks.reshape(-1, unmasked.shape[1])

    def _read(self, call: BatchCall, lane: Lane, in_infos: Any) -> Flags | bool:
        given, width = call.result.action_masks, mask_width(lane.tree.space)
        rows = call.chosen.where, lane.places
        acting = self._teams[lane.team].acts_next[rows]
        if given is None and lane.team in self._observed:
            parts = [each[rows].reshape(*acting.shape, -1) for each in self._observed[lane.team]]
            own = np.concatenate(parts, axis=2)
            if own.shape[2] == self._unmasked[lane.team].shape[1]:  # it may have been padded
                own = own[..., :width]
        elif (given := in_infos if given is None else given) is not None:
            own = call.of_lane("action masks", given, lane, ((width,), None, ()))
        else:
            return True
        flags, changed = cast(own, BOOL)
        if flags.shape[2] != width or (changed is not None and changed[acting].any()):
            raise call.refusal(f"action masks of {width} zeros and ones", own)
        return flags


def _unmasked(built: Built, team: Team) -> Flags:
    """For each agent, the choices of the team's space that are not padding."""
    if built.padder:
        return np.array([built.padder.legal_actions(agent, None) for agent in team.agents])
    return np.ones((len(team.agents), mask_width(team.action.space)), np.bool_)


def _observed(team: Team, arrays: TeamBuffers) -> list[NDArray[Any]]:
    """The observations that are masks: one array, or one for each dimension of a MultiDiscrete."""
    found: dict[tuple[Any, ...], list[NDArray[Any]]] = {}
    for leaf, array in zip(team.observation.leaves, arrays.observations, strict=True):
        if depth := next((i for i, key in enumerate(leaf.path, 1) if key in _KEYS), 0):
            found.setdefault(leaf.path[:depth], []).append(array)
    return found[min(found, key=len)] if found else []


def _refuse_undeclared(call: BatchCall) -> None:
    """Only what the space declares is read, so any other mask would be dropped in silence."""
    seen = call.result.observations
    for each in (seen, *seen.values()) if isinstance(seen, Mapping) else ():
        if isinstance(each, Mapping) and not _KEYS.isdisjoint(each):
            expected = "its masks as action_masks, since observation_space does not declare them"
            raise call.refusal(expected, each)

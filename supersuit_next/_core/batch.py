"""What a reset or a step gives for one team: the results, and what happened to each row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arrays import any_set
from supersuit_next._core.buffers import TeamBuffers
from supersuit_next._core.infos import InfoBatch

Flags: TypeAlias = NDArray[np.bool_]
Index: TypeAlias = slice | NDArray[np.intp]
StepResult: TypeAlias = tuple[Any, NDArray[np.float32], Flags, Flags, InfoBatch]
"""What `step` returns: observations, rewards, terminated, truncated and infos."""

_NONE = np.zeros((), np.bool_)
ALL = slice(None)
WHOLE_STEP = 0  # in place of a number of copies to receive: the step of all of them together


class Unplayed(NamedTuple):
    """A turn-based game that ended before the learner's first move."""

    copy: int
    reward: float  # all that the learner's seat was paid
    lost: bool  # its env crashed
    info: dict[Any, Any]  # the info with which that seat finished


class Sides(NamedTuple):
    """What each side of a view's games has been paid so far. A side is a team or a seat."""

    returns: NDArray[np.float64]  # copies x sides
    learner: NDArray[np.int64]  # its side in each copy
    opponents: Mapping[str, int]  # by name: how many places after the learner's each side is
    are_seats: bool = False

    def learner_rows(self) -> NDArray[np.intp]:
        """Where sides are seats: the learner's rows, among a row for every player in every copy."""
        copies, seats = self.returns.shape
        rows: NDArray[np.intp] = np.arange(copies) * seats + self.learner
        return rows

    def after_learner(self, places: int) -> NDArray[np.float64]:
        """For each copy: the return of the side that is so many places after the learner's."""
        copies, sides = self.returns.shape
        own: NDArray[np.float64] = self.returns[np.arange(copies), (self.learner + places) % sides]
        return own


class Change(NamedTuple):
    """What one call did to the rows that it returned, for the hooks of a `MultiAgentVecWrapper`.

    Attributes:
        rows: An index into arrays over all rows: everything, except after `recv`.
        copies: Likewise, into arrays over all copies.
        acted: For each returned row: its action was used, so the transition is real.
        finished: Its agent's episode ended on this very step, and not on an earlier one.
        started: It holds an agent's first observation, after a reset or a birth.
        live: Its next action will be used.
        observed: It holds an agent's observation, and not padding. In a reset, only the copies
            that began a game count.
        vanished: Its agent finished with no last observation, so its row holds padding.
        repeated: Its game was lost, so it finished on the observation that it already had. It does
            not count as having acted, and its episode is not a whole one.
        began: For each returned copy: it began a game.
        ended: Its game ended.
        lost: Its game ended because its env crashed, or did not replay in a load.
        team: The name of the team whose rows these are, or `""` if the env has no teams.
        unplayed: On a view of a seat: the games that ended before the learner's first move.
        played: For each returned row: its agent acted or waited, so the reward is its own.
        waits: Its agent is in the game, but sits out the next step. Its row holds padding.
    """

    rows: Index
    copies: Index
    acted: Flags
    finished: Flags
    started: Flags
    live: Flags
    observed: Flags
    vanished: Flags
    repeated: Flags
    began: Flags
    ended: Flags
    # The defaults are for pickles that lack these fields.
    lost: Flags = _NONE
    team: str = ""
    unplayed: Sequence[Unplayed] = ()
    played: Flags = _NONE
    waits: Flags = _NONE


@dataclass(slots=True, eq=False)
class Facts:
    """What a call did to one team's rows, whatever any wrapper makes of its results.

    Every step makes one, so it refers to the vector env's arrays and does not copy them. They hold
    until the next call.
    """

    number: int  # how many results the vector env has given, this one included
    team: str
    width: int  # the team's rows in one copy
    copies: Index  # those that the call returned
    rows: Index  # and their rows
    acted: Flags  # for each returned row: whether its action was sent to its env
    played: Flags  # whether its agent was in the game before the step: it acted, or waited
    arrays: TeamBuffers  # for all rows: who is in the game, who acts next, and who has finished
    began: list[int]  # the copies that began a game
    ended: list[int]  # those whose game ended
    lost: list[int]  # those that were not stepped, because their envs had crashed
    same_step: bool  # last observations are in the infos, and not in the rows
    info_keys: tuple[str, ...]  # before any wrapper added to them

    sides: Sides | None = None  # only in a view
    unplayed: Sequence[Unplayed] = ()  # only in the view of a seat

    def transitions(self) -> Flags:
        """For each returned row: whether its action was played. It was not if its env crashed."""
        return self.acted > self.by_copy(self.lost).repeat(self.width) if self.lost else self.acted

    def by_copy(self, copies: list[int]) -> Flags:
        """For each returned copy: whether it is one of these."""
        flags = np.zeros(len(self.arrays.in_game) // self.width, np.bool_)
        if copies:
            flags[copies] = True
        return flags[self.copies]


class Batch(NamedTuple):
    """One team's results. After a reset, the rewards and the two flags mean nothing."""

    observations: Any
    rewards: NDArray[np.float32]
    terminated: Flags
    truncated: Flags
    infos: InfoBatch
    facts: Facts
    action_masks: Callable[[], Flags]  # finds the legal actions of the returned rows

    def reset_change(self) -> Change:
        """The `Change` of a reset, or of a load, in which no game begins."""
        facts = self.facts
        live, began = facts.arrays.acts_next.copy(), facts.by_copy(facts.began)
        nobody, no_copy = np.zeros_like(live), np.zeros_like(began)
        started = live & began.repeat(facts.width)
        by_row = nobody, nobody, started, live, started, nobody, nobody
        by_copy, waits = (began, no_copy, no_copy), facts.arrays.in_game > live
        return Change(ALL, ALL, *by_row, *by_copy, facts.team, facts.unplayed, nobody, waits)

    def step_change(self) -> Change:
        """The `Change` of a step. Agents finish where this batch's own flags say that they do."""
        facts = self.facts
        played, live = facts.played, facts.arrays.acts_next[facts.rows].copy()
        finished = (self.terminated | self.truncated) & played
        started, observed = live > (played ^ finished), live
        began, ended, lost = map(facts.by_copy, (facts.began, facts.ended, facts.lost))
        vanished = repeated = np.zeros(len(live), np.bool_)
        if facts.lost:
            lost &= ended
            repeated = finished & lost.repeat(facts.width)
            played = played > repeated
        if any_set(finished):
            vanished = finished & facts.arrays.unobserved[facts.rows]
            if not facts.same_step:
                observed = live | (finished > vanished)
        by_row = facts.transitions(), finished, started, live, observed, vanished, repeated
        rest = began, ended, lost, facts.team, facts.unplayed
        waits = facts.arrays.in_game[facts.rows] > live
        return Change(facts.rows, facts.copies, *by_row, *rest, played, waits)

"""All that has been done to each copy, as far as it is needed to do it again to a new env."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._data.buffers import Buffers, Part
from supersuit_next._shard.commands import Clear, CutShort, Reply, Reset, Step, WritesRows
from supersuit_next._util.copying import snapshot

BEFORE = -1  # the step of an edit that was made before the game began
_LEAST_ROOM = 64  # steps


class Edits:
    """What `set_attr` and `call` have done.

    Attributes:
        attributes: By name and copy: the last value, with the latest name last.
        calls: By method: the copies in which it ran. What it changed cannot be known.
    """

    _SAVED = ("attributes", "calls")

    def __init__(self) -> None:
        self.attributes: dict[str, dict[int, Any]] = {}
        self.calls: dict[str, set[int]] = {}


class Edit(NamedTuple):
    """One `set_attr` of one copy, after so many steps of its game."""

    step: int
    name: str
    value: Any


class Journal:
    """The last game of each copy: how it began, and every action and edit since.

    Attributes:
        starts: The seed and options of its reset, or None if the copy has no game to replay.
        bases: By copy: what its env said of itself when it was last saved, if it has `get_state`.
            The rest then counts from there.
        lengths: How many steps each has had.
        actions: For each action array: `(steps, copies, ...)`, valid up to `lengths`.
        returns: For each team: `(copies, agents)`, the rewards so far, to check a replay by.
        padded: Whether it has been stepped since it ended, so that its rows no longer show it.
        entries: How many commands each copy has been through, which tells one moment from another.
    """

    _SAVED = ("starts", "bases", "lengths", "actions", "returns", "padded", "_running", "_inside")

    def __init__(self, buffers: Buffers, edits: Edits) -> None:
        self._edits = edits
        self._inputs = buffers.of(Part.ACTIONS)
        count = len(self._inputs[0])
        self._rewards = [team.rewards.reshape(count, -1) for team in buffers.teams]
        self.starts: list[tuple[Any, Any] | None] = [None] * count
        self.bases: dict[int, Any] = {}
        self.lengths, self.entries = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.actions = [np.zeros((0, *each.shape), each.dtype) for each in self._inputs]
        self.returns = [np.zeros(each.shape) for each in self._rewards]
        self._running, self.padded = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
        self._inside: dict[int, list[tuple[int, str, Any]]] = {}  # for games with an edit inside

    def note(self, command: WritesRows, reply: Reply, autoreset_options: Any) -> None:
        """Take in a command's effect, while the buffers still hold its actions and rewards."""
        copies = reply.carried_out(command.copies)
        chosen = np.arange(copies.start, copies.stop) if type(copies) is range else np.array(copies)
        chosen = chosen.astype(np.intp, copy=False)
        self.entries[chosen] += 1
        match command:
            case Step():
                self.padded[chosen] = ~(running := self._running[chosen])
                self._add_step(chosen[running])
                if reply.ended:
                    self._running[reply.ended] = False
            case Clear() | CutShort():
                self.forget(copies)
        if reply.began:
            options = autoreset_options
            if isinstance(command, Reset):
                options = {c: game.options for c, game in zip(*command, strict=True)}
            self.forget(reply.began)
            self._running[reply.began] = True
            for copy, seed in zip(reply.began, reply.seeds, strict=True):
                self.starts[copy] = seed, options[copy] and snapshot(options[copy])

    def note_edit(self, name: str, values: Mapping[int, Any]) -> None:
        """Take in a `set_attr`, before the `Edits` do."""
        for copy, value in values.items():
            if copy not in self._inside:
                self._inside[copy] = [edit[:] for edit in self.edits(copy)]
            self._inside[copy].append((int(self.lengths[copy]), name, value))

    def edits(self, copy: int) -> list[Edit]:
        """What a new env must be given, in order, before and during the copy's game."""
        if copy in self._inside:
            return [Edit(*each) for each in self._inside[copy]]
        attributes = self._edits.attributes.items()
        return [Edit(BEFORE, name, each[copy]) for name, each in attributes if copy in each]

    def rebase(self, bases: Mapping[int, Any]) -> None:
        """Have these games count from the states that their envs have just given."""
        self._drop_history(list(bases))
        self.bases |= bases

    def forget(self, copies: Sequence[int]) -> None:
        """Record that these copies have no game to replay."""
        self._drop_history(list(copies))
        self._running[list(copies)] = self.padded[list(copies)] = False
        for copy in copies:
            self.starts[copy] = None

    def trim(self) -> None:
        """Keep no room beyond the longest game."""
        self._resize(int(self.lengths.max()))

    def _drop_history(self, copies: list[int]) -> None:
        for array in (self.lengths, *self.returns):
            array[copies] = 0
        for copy in copies if self.bases or self._inside else ():
            self.bases.pop(copy, None)
            self._inside.pop(copy, None)
        if len(self.actions[0]) > 4 * (needed := max(int(self.lengths.max()), _LEAST_ROOM)):
            self._resize(needed)

    def _add_step(self, copies: NDArray[np.intp]) -> None:
        steps = self.lengths[copies]
        if steps.max(initial=0) >= len(self.actions[0]):
            self._resize(max(2 * len(self.actions[0]), _LEAST_ROOM))
        for log, actions in zip(self.actions, self._inputs, strict=True):
            log[steps, copies] = actions[copies]
        for total, rewards in zip(self.returns, self._rewards, strict=True):
            total[copies] += rewards[copies]
        self.lengths[copies] = steps + 1

    def _resize(self, steps: int) -> None:
        for index, log in enumerate(self.actions):
            self.actions[index] = np.zeros((steps, *log.shape[1:]), log.dtype)
            self.actions[index][: len(log)] = log[:steps]

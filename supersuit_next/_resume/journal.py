"""All that has been done to each copy, as far as it is needed to do it again to a new env."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.copying import snapshot
from supersuit_next._core.states import State, damaged, require_like
from supersuit_next._engine.edit_log import EditLog
from supersuit_next._shard.commands import Clear, CutShort, Reply, Reset, Step, WritesRows
from supersuit_next._shard.edits import Edit

_LEAST_ROOM = 64  # steps
_LONGEST_KEPT = 10_000  # steps of a game whose env has `get_state`, when it is saved


class EnvState(NamedTuple):
    """What an env's `get_state` gave when the vector env was last saved."""

    state: Any


class Event(NamedTuple):
    """Something that happened to one copy, after so many steps of its game."""

    step: int
    what: Edit | EnvState


class Journal:
    """The last game of each copy: how it began, and every action and event since.

    Attributes:
        starts: The seed and options of its reset, or None if the copy has no game to replay.
        lengths: How many steps each has had.
        actions: For each action array: `(steps, copies, ...)`, valid up to `lengths`.
        returns: For each team: `(copies, agents)`, the rewards since the game began or since its
            `EnvState`, to check a replay by.
        padded: Whether it has been stepped since it ended, so that its rows no longer show it.
        entries: How many commands each copy has been through, which tells one moment from another.
    """

    def __init__(self, buffers: Buffers, edits: EditLog) -> None:
        self._edits = edits
        self._inputs = buffers.of(Part.ACTIONS)
        count = len(self._inputs[0])
        self._rewards = [team.rewards.reshape(count, -1) for team in buffers.teams]
        self.starts: list[tuple[Any, Any] | None] = [None] * count
        self.lengths, self.entries = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.actions = [np.zeros((0, *each.shape), each.dtype) for each in self._inputs]
        self.returns = [np.zeros(each.shape) for each in self._rewards]
        self._running, self.padded = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
        # For the games that have had an event: the edits from before the game, and its events.
        self._before: dict[int, list[Edit]] = {}
        self._events: dict[int, list[Event]] = {}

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

    def note_event(self, copy: int, what: Edit | EnvState) -> None:
        """Record an event in the copy's game. An edit must come here before the `EditLog`."""
        if copy not in self._events:
            self._before[copy], self._events[copy] = self._edits.of(copy), []
        self._events[copy].append(Event(int(self.lengths[copy]), what))

    def edits_before(self, copy: int) -> list[Edit]:
        """The edits that the copy had had when its game began."""
        return self._before[copy] if copy in self._before else self._edits.of(copy)

    def events(self, copy: int) -> list[Event]:
        """The events of the copy's game, in order."""
        return self._events.get(copy, [])

    def note_states(self, states: Mapping[int, Any]) -> None:
        """Record what these copies' envs have just given from `get_state`.

        The steps before it are still replayed, in case it holds only a part of the game. But a
        game may never end, so those of a very long one are dropped.
        """
        self._drop_history([copy for copy in states if self.lengths[copy] > _LONGEST_KEPT])
        for copy, state in states.items():
            self.note_event(copy, EnvState(state))
            *earlier, latest = self._events[copy]
            self._events[copy] = [*(e for e in earlier if isinstance(e.what, Edit)), latest]
            for total in self.returns:
                total[copy] = 0

    def save(self) -> State:
        """The journal as plain data, with no room beyond the longest game."""
        self._resize(int(self.lengths.max()))
        events = {copy: [_save_event(event) for event in own] for copy, own in self._events.items()}
        return {
            "starts": self.starts,
            "lengths": self.lengths,
            "actions": self.actions,
            "returns": self.returns,
            "padded": self.padded,
            "running": self._running,
            "edits_before": save_edits(self._before),
            "events": events,
        }

    def check(self, state: State) -> None:
        """Raise unless it is the journal of copies like these."""
        flags = {"padded": self.padded, "running": self._running}
        require_like({"lengths": self.lengths, "returns": self.returns, **flags}, state)
        lengths, logs = state["lengths"], state["actions"]
        require_like([log[:0] for log in self.actions], [log[:0] for log in logs], "'actions'")
        room = min(map(len, logs))
        steps = [event["step"] for own in state["events"].values() for event in own]
        if (
            len(state["starts"]) != len(lengths)
            or not 0 <= lengths.min() <= lengths.max() <= room
            or not all(0 <= step <= room for step in steps)
        ):
            raise damaged("the record of its games does not add up")

    def load(self, state: State) -> None:
        """Become what `save` described."""
        self.starts, self.lengths = state["starts"], state["lengths"]
        self.actions, self.returns = state["actions"], state["returns"]
        self.padded, self._running = state["padded"], state["running"]
        self._before = load_edits(state["edits_before"])
        self._events = {c: [_load_event(x) for x in own] for c, own in state["events"].items()}

    def forget(self, copies: Sequence[int]) -> None:
        """Record that these copies have no game to replay."""
        self._drop_history(list(copies))
        self._running[list(copies)] = self.padded[list(copies)] = False
        for copy in copies:
            self.starts[copy] = None

    def _drop_history(self, copies: list[int]) -> None:
        for array in (self.lengths, *self.returns):
            array[copies] = 0
        for copy in copies if self._events else ():
            self._before.pop(copy, None)
            self._events.pop(copy, None)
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


def save_edits(by_copy: Mapping[int, Sequence[Edit]]) -> dict[int, list[State]]:
    """Each copy's edits as plain data."""
    return {copy: [*map(_save_edit, own)] for copy, own in by_copy.items()}


def load_edits(saved: Mapping[int, Sequence[State]]) -> dict[int, list[Edit]]:
    """The edits that `save_edits` described."""
    return {copy: [*map(_load_edit, own)] for copy, own in saved.items()}


def _save_edit(edit: Edit) -> State:
    return {
        "name": edit.name,
        "args": edit.args,
        "kwargs": edit.kwargs,
        "after_reset": edit.after_reset,
        "times": edit.times,
    }


def _load_edit(saved: State) -> Edit:
    return Edit(saved["name"], saved["args"], saved["kwargs"], saved["after_reset"], saved["times"])


def _save_event(event: Event) -> State:
    step, what = event
    return {"step": step, **(_save_edit(what) if isinstance(what, Edit) else {"state": what.state})}


def _load_event(saved: State) -> Event:
    return Event(saved["step"], EnvState(saved["state"]) if "state" in saved else _load_edit(saved))

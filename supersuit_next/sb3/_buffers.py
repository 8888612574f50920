"""Real transitions from SB3's buffers, which store a cell for every row at every step.

An agent's transition runs from the observation that it acted on to the next one that it acts on, or
to its end. If it waits in between, the rewards are summed, and the transition is discounted once.
"""

# ruff: noqa: SLF001 (only SB3's private _get_samples takes the cells to sample)

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.buffers import NStepReplayBuffer

from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import Flags
from supersuit_next._core.errors import VecEnvStateError
from supersuit_next.sb3._steps import Step

Arrays: TypeAlias = dict[str, NDArray[Any]]
Numbers: TypeAlias = NDArray[np.intp]

# The name of the one attribute that we add to a buffer, once it needs it. It holds the transitions
# of waiting agents, and which cells of a replay buffer are real. It is a dict of plain arrays, so
# that a pickled buffer loads without this library.
KEPT = "supersuit_next"

_LSTM_STATES = ("hidden_states_pi", "cell_states_pi", "hidden_states_vf", "cell_states_vf")
# What a rollout buffer stores about an agent's choice. No buffer has them all.
_CHOICE = (
    *("observations", "actions", "values", "log_probs", "episode_starts", "action_masks"),
    *_LSTM_STATES,
)


def forget_earlier_games(buffer: Any, step: Step) -> None:
    """Drop the open transitions of agents that no longer wait, as after a reset."""
    if kept := vars(buffer).get(KEPT):
        kept["open"] = kept["open"] & step.waits & ~step.began


class Rollout:
    """The steps of one rollout, from which to find the real cells of its buffer.

    A transition that is still open when the rollout ends is carried into the next. There it takes
    its row's first cell, which is free because the agent waits.
    """

    def __init__(self, buffer: Any) -> None:
        self._carried: Arrays | None = vars(buffer).pop(KEPT, None)
        self.is_plain = self._carried is None  # SB3's own code is right for it
        self._steps: list[Step] = []
        self._real: Flags | None = None  # steps x rows
        self._stretch_starts: Flags | None = None  # for each real cell, once they are packed

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self.is_plain &= step.is_plain

    @property
    def is_empty(self) -> bool:
        """Whether it is over, and has no real transition."""
        return self._real is not None and not self._real.any()

    def compute_advantages(self, buffer: Any, last_values: NDArray[Any], dones: Flags) -> None:
        """SB3's generalised advantage estimate, along each agent's own transitions."""
        self._carry_in(buffer)
        ended = np.vstack([buffer.episode_starts[1:], dones]).astype(np.bool_)
        real = np.zeros_like(ended)
        # Going back in time, these describe what follows each row's latest choice.
        next_value, next_advantage = last_values, np.zeros_like(last_values)
        paid = np.zeros_like(last_values)
        is_open = self._steps[-1].waits.copy()  # the agent still waits as the rollout ends
        is_lost = np.zeros_like(is_open)  # its game crashed
        open_cell, open_paid = np.full(len(is_open), -1), np.zeros_like(paid)
        for time in reversed(range(buffer.buffer_size)):
            step, goes_on, value = self._steps[time], ~ended[time], buffer.values[time]
            next_value, next_advantage = next_value * goes_on, next_advantage * goes_on
            paid = paid * goes_on + buffer.rewards[time]
            is_open &= goes_on
            is_lost = (is_lost & goes_on) | step.lost
            real[time] = step.chose & ~(is_open | is_lost)
            later = buffer.gamma * (next_value + buffer.gae_lambda * next_advantage)
            buffer.advantages[time] = np.where(real[time], paid + later - value, 0)
            if any_set(carried := step.chose & is_open):
                open_cell[carried], open_paid[carried] = time, paid[carried]
            next_value = np.where(step.chose, value, next_value)
            next_advantage = np.where(step.chose, buffer.advantages[time], next_advantage)
            paid, is_open, is_lost = paid * ~step.chose, is_open > step.chose, is_lost > step.chose
        buffer.returns = buffer.advantages + buffer.values
        self._real = real
        if (open_cell >= 0).any():
            rows = np.arange(len(open_cell))
            choices = {name: cells[open_cell, rows] for name, cells in _cells(buffer, _CHOICE)}
            vars(buffer)[KEPT] = {**choices, "open": open_cell >= 0, "paid": open_paid}

    def minibatches(self, buffer: Any, batch_size: int | None) -> Iterator[Any]:
        """Every real transition once, in minibatches of equal sizes near `batch_size`.

        A small remainder would be a full step of the optimiser on a few samples.
        """
        if self._stretch_starts is None:
            self._stretch_starts = self._pack(buffer)
        count, is_recurrent = len(self._stretch_starts), hasattr(buffer, _LSTM_STATES[0])
        if is_recurrent:  # which learns from stretches of an agent's steps, in their order
            order = np.roll(np.arange(count), np.random.randint(count))
        else:
            order = np.random.permutation(count)
        parts = max(1, min(round(count / (batch_size or count)), count // 2))
        # SB3 divides advantages by their deviation, which is NaN for a single sample.
        for cells in np.array_split(order.repeat(2) if count == 1 else order, parts):
            yield buffer._get_samples(cells, *([self._stretch_starts] if is_recurrent else []))

    def _carry_in(self, buffer: Any) -> None:
        carried, self._carried = self._carried, None
        if carried is not None:
            first = self._steps[0]
            rows = carried["open"] > first.chose
            for name, cells in _cells(buffer, _CHOICE):
                cells[0, rows] = carried[name][rows]
            buffer.rewards[0, rows] += carried["paid"][rows]
            self._steps[0] = first._replace(chose=first.chose | rows)

    def _pack(self, buffer: Any) -> Flags:
        """Flatten the real cells as SB3 would all. Return which begin a stretch of one life."""
        assert self._real is not None
        rows, times = self._real.T.nonzero()
        episodes = buffer.episode_starts.cumsum(axis=0)[times, rows]

        def pack(name: str, cells: NDArray[Any]) -> NDArray[Any]:
            real = _by_step_and_row(name, cells)[times, rows]
            return real[:, None] if real.ndim == 1 else real

        _replace_cells(buffer, (*_CHOICE, "advantages", "returns"), pack)
        buffer.generator_ready = True
        begins: Flags = (np.diff(rows, prepend=-1) != 0) | (np.diff(episodes, prepend=-1) != 0)
        return begins[:, None]


def store(buffer: Any, step: Step, add: Callable[[], None]) -> None:
    """Have SB3 `add` one of our steps to a replay buffer, and note which of its cells are real.

    A waiting agent's transition moves on by a cell at each step, and is real in the cell where it
    ends, which has its next observation and its flags.
    """
    if not hasattr(buffer, KEPT):
        real = np.zeros((buffer.buffer_size, buffer.n_envs), np.bool_)
        real[: buffer.size()] = True
        setattr(buffer, KEPT, {"real": real, "open": np.zeros(buffer.n_envs, np.bool_)})
    time, kept = buffer.pos, getattr(buffer, KEPT)
    waited = kept["open"] > step.chose
    moved = list(_cells(buffer, ("observations", "actions"))) if waited.any() else []
    choices = [cells[time - 1, waited] for _, cells in moved]
    paid = buffer.rewards[time - 1, waited]
    add()
    for (_, cells), choice in zip(moved, choices, strict=True):
        cells[time, waited] = choice
    buffer.rewards[time, waited] += paid
    under_way = (step.chose | waited) > step.lost
    kept["open"] = under_way & step.waits & (buffer.dones[time] == 0)
    kept["real"][time] &= under_way > kept["open"]


def note_added(buffer: Any) -> None:
    """A step that anyone adds to a replay buffer is all real, unless `store` says otherwise."""
    kept = getattr(buffer, KEPT)
    kept["real"][buffer.pos - 1], kept["open"][:] = True, False
    if buffer.optimize_memory_usage:  # the oldest step has just lost its observations
        kept["real"][buffer.pos] = False


def has_only_padding(buffer: Any) -> bool:
    """Whether a replay buffer has nothing to sample."""
    return hasattr(buffer, KEPT) and not _real(buffer).any()


def sample(buffer: Any, batch_size: int, env: Any) -> Any:
    """Draw evenly from the real cells of a replay buffer.

    SB3 picks each sample's row itself, so the cells are laid out as a buffer of one row for it.
    """
    if has_only_padding(buffer):
        raise VecEnvStateError(
            "The replay buffer holds only padding, so there is nothing to sample. Collect more "
            "steps first, with a higher learning_starts."
        )
    real = _real(buffer).reshape(-1)
    found, draws = np.zeros(0, np.intp), 4 * batch_size
    while len(found) < batch_size:  # a list of all real cells would cost more than the update
        drawn = np.random.randint(real.size, size=draws)
        found, draws = np.append(found, drawn[real[drawn]]), 2 * draws
    times, rows = np.divmod(found[:batch_size], buffer.n_envs)
    length = buffer.n_steps if isinstance(buffer, NStepReplayBuffer) else 1
    times, cut_short = _look_ahead(buffer, times, rows, length)
    chosen = _buffer_of_cells(buffer, times[:, None], rows.repeat(length)[:, None], len(times))
    chosen.timeouts[cut_short] = True  # so SB3 looks no further, and bootstraps
    return chosen._get_samples(np.arange(batch_size) * length, env=env)


def without_padding(buffer: Any) -> Any:
    """A replay buffer of the same size with only the real cells, which is right without the hook.

    Each row's real cells are joined to the next row's, and the whole is cut into rows of equal
    length. The first few cells come twice, to fill the last row.
    """
    rows, ages = np.roll(_real(buffer), -buffer.pos, axis=0).T.nonzero()
    times = (ages + buffer.pos) % max(buffer.size(), 1)
    length = -(-len(times) // buffer.n_envs)
    dealt = np.resize(np.arange(len(times)), (buffer.n_envs, length)).T
    packed = _buffer_of_cells(buffer, times[dealt], rows[dealt], buffer.buffer_size)
    if isinstance(buffer, NStepReplayBuffer):  # a time limit stops it where no successor follows
        cut = _look_ahead(buffer, times, rows, 2)[1][::2][dealt]
        cut[-1:] = packed.dones[length - 1] == 0
        packed.dones[:length][cut] = True
        packed.timeouts[:length][cut] = buffer.handle_timeout_termination
    return packed


def _real(buffer: Any) -> Flags:
    """Which of a replay buffer's filled cells are real: steps x rows."""
    real: Flags = getattr(buffer, KEPT)["real"][: buffer.size()]
    return real


def _buffer_of_cells(buffer: Any, times: Numbers, rows: Numbers, size: int) -> Any:
    """A replay buffer with room for `size` steps, filled with these cells: steps x rows."""

    def take(cells: NDArray[Any], times: Numbers = times) -> NDArray[Any]:
        taken = np.zeros((size, rows.shape[1], *cells.shape[2:]), cells.dtype)
        taken[: len(times)] = cells[times, rows]
        return taken

    new = copy.copy(buffer)
    delattr(new, KEPT)
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    _replace_cells(new, names, lambda _, cells: take(cells))
    if buffer.optimize_memory_usage:  # the next cell no longer holds the next observation
        new.next_observations = take(buffer.observations, (times + 1) % buffer.buffer_size)
        new.optimize_memory_usage = False
    new.buffer_size, new.n_envs = size, rows.shape[1]
    new.full, new.pos = len(times) == size, len(times) % size
    return new


def _look_ahead(buffer: Any, times: Numbers, rows: Numbers, length: int) -> tuple[Numbers, Flags]:
    """The times of `length` successive transitions from each of these cells, one after another.

    The flags mark those whose episode goes on, but whose successor is not stored yet or was lost to
    a crash. After such a transition, or an episode's last, the times mean nothing.
    """
    real = getattr(buffer, KEPT)["real"]
    chain = times[:, None].repeat(length, axis=1)
    cut_short = np.zeros(chain.shape, np.bool_)
    for place in range(1, length):
        at = chain[:, place - 1].copy()
        searching = np.flatnonzero(buffer.dones[at, rows] == 0)
        while len(searching):
            at[searching] = (at[searching] + 1) % buffer.buffer_size
            cell = at[searching], rows[searching]
            is_missing = (cell[0] == buffer.pos) | ((buffer.dones[cell] != 0) > real[cell])
            cut_short[searching[is_missing], place - 1] = True
            searching = searching[~(is_missing | real[cell])]
        chain[:, place] = at
    return chain.reshape(-1), cut_short.reshape(-1)


def _by_step_and_row(name: str, cells: NDArray[Any]) -> NDArray[Any]:
    return cells.swapaxes(1, 2) if name in _LSTM_STATES else cells


def _cells(buffer: Any, names: tuple[str, ...]) -> Iterator[tuple[str, NDArray[Any]]]:
    """A view of each of these arrays that the buffer has. A Dict observation has one per key."""
    for name in names:
        if isinstance(cells := getattr(buffer, name, None), dict):
            yield from ((f"{name}.{key}", each) for key, each in cells.items())
        elif cells is not None:
            yield name, _by_step_and_row(name, cells)


def _replace_cells(
    buffer: Any, names: tuple[str, ...], change: Callable[[str, NDArray[Any]], NDArray[Any]]
) -> None:
    for name in names:
        if isinstance(cells := getattr(buffer, name, None), dict):
            setattr(buffer, name, {key: change(name, each) for key, each in cells.items()})
        elif cells is not None:
            setattr(buffer, name, change(name, cells))

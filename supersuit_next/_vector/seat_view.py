"""One seat of a turn-based game as an ordinary vector env, with policies in the others."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray

from supersuit_next._core.arguments import brief, count
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import (
    NO_COPY_STEPPED,
    VecEnvStateError,
    VecEnvTypeError,
    VecEnvValueError,
)
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.seeds import seed_array
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.batches import Batch
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Move, Policy, by_side
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._vector.copies import Copies
from supersuit_next._vector.selection import chosen_copies
from supersuit_next._vector.turn_rows import CopyRows, Indices
from supersuit_next._vector.vector_env import Seed, StepResult
from supersuit_next._vector.view import Control, View


class Unplayed(NamedTuple):
    """A game that ended before the learner's first move."""

    copy: int
    reward: float  # all that the learner's seat was paid
    lost: bool  # its env crashed
    info: dict[Any, Any]  # with which that seat finished


class SeatView(View):
    """A row per copy for one learner, in turn-based games whose other seats policies play.

    Make one with `TurnBasedVecEnv.view`. It shares the copies, so closing it closes them, and once
    anything else has stepped or reset them, it refuses to step until it has been reset.

    A step plays the learner's move, and then the opponents' until it is the learner's turn again.
    Its reward is all that the learner was paid meanwhile. An episode is a game: if the learner
    leaves early, the rest is played out within that step, and the last observation is its own. If
    an opponent fails, the view needs a `reset`.

    A game that ends before the learner's first move is followed by another: by autoreset, with
    `autoreset_options`, or in DISABLED mode within the same `reset`.

    Attributes:
        possible_agents: The seat, or `["learner"]` if it takes several.
        row_agents: The learner's seat in each copy's current game.
    """

    _SAVED = ("_returns", "_seat", "_owed", "_moved")

    _missed = (
        "the copies were last stepped or reset through the turn-based env or another view, or an "
        "opponent failed, so this view is not at its own turn"
    )

    def __init__(
        self,
        _engine: Engine,
        _control: Control,
        seat: Any,
        opponents: Policy | Mapping[Any, Policy] | None,
        deterministic: bool,
        max_wait: int,
    ) -> None:
        self._players = players = list(_engine.layout.agents)
        super().__init__(_engine, _control, 0, len(players), deterministic)
        several = isinstance(seat, list | tuple) and seat and self._find(seat) is None
        seats = [self._place("seat", each) for each in (seat if several else [seat])]
        self._seats = np.array(seats, np.int64)  # successive games take them in turn
        self._max_wait = count("max_wait", max_wait, least=1)
        self.possible_agents = [players[seats[0]] if len(set(seats)) == 1 else "learner"]
        self._rows = CopyRows(_engine, self.possible_agents[0])
        self._batcher = self._rows.batcher
        self.num_envs, self.row_copies = self.num_copies, np.arange(self.num_copies)
        self._unplayed: list[Unplayed] = []  # in the last call
        self._exits: dict[int, dict[Any, Any]] = {}  # by copy: its last info in such a game

        # With `_returns`, these are all that the view itself knows of the games under way.
        self._seat = np.resize(self._seats, self.num_copies)  # the learner's, in each
        self._owed = np.zeros(self.num_copies)  # paid to it, and not yet in a reward
        self._moved = np.zeros(self.num_copies, np.bool_)  # it has had a move
        self.row_agents = [players[place] for place in self._seat]

        self._others = [place for place in range(len(players)) if {place} != set(seats)]
        needed = [players[place] for place in self._others]
        for player, policy in by_side("opponents", opponents, needed).items():
            if self._place("opponent's seat", player) in self._others:  # a dict may serve any view
                self.set_opponent(player, policy)
        if missing := [players[place] for place in self._others if place not in self._opponents]:
            raise VecEnvValueError(
                f"Expected an opponent for each of the seats {needed}, but {missing} have none. "
                "Pass opponents= one policy for all, such as RandomPolicy(), or a dict by seat."
            )

    def set_opponent(self, seat: Any, policy: Policy, *, deterministic: bool | None = None) -> None:
        """Have `policy` play `seat` from the next step on, in games where the learner does not.

        A recurrent model starts with an empty memory, and a pool draws for the games under way,
        unless it has a seat already.

        Args:
            seat: Any player that the learner is not in every game.
            policy: Any `Policy`.
            deterministic: Whether a model takes its likeliest action. None is as in `view`.
        """
        place = self._place("opponent's seat", seat)
        if place not in self._others:
            raise VecEnvValueError(
                f"The learner has the seat {seat!r} in every game, so an opponent there would "
                f"never move. Choose one of {[self._players[each] for each in self._others]}."
            )
        runner = self._runner(policy, 0, deterministic, f"the opponent in seat {seat!r}")
        # A policy in several seats is called once for them all.
        same = (each for each in self._runners() if each.plays_as(runner))
        self._opponents[place] = next(same, runner)

    def step_async(self, actions: Any) -> None:
        """Start the learner's moves. The opponents' follow in `step_wait`."""
        self._require_control("step", phases.STEP_ASYNC)
        self._engine.send((actions,), (self._learner_rows(),))
        self._moved |= self._rows.log.to_move >= 0

    def step_wait(self) -> StepResult:
        """Wait for the step that `step_async` started, and return what `step` does."""
        self._require_control("collect a step", phases.STEP_WAIT)
        rows, seeds = self._rows, list(self._engine.episodes.seeds)
        self._engine.receive_all()
        rows.open()
        rows.clear()
        self._play_to_learner(rows.everyone, None)
        own, playing = rows.arrays, self._moved
        if np.count_nonzero(own.finished & playing):  # it left, and has come back
            rows.clear(np.flatnonzero(playing))
        own.rewards[playing], self._owed[playing] = self._owed[playing], 0
        batch = rows.batch(None, stepped=True)
        if self._unplayed and "episode_seed" in batch.infos.get("final_info", ()):
            # The game before the current one may not be the one that the learner finished.
            played = seed_array([seed or 0 for seed in seeds])
            batch.infos["final_info"]["episode_seed"] = played * own.finished
        return batch[:]

    def send(self, actions: Any, rows: ArrayLike | None = None) -> NoReturn:
        """Refused: use `step`, or `step_async` and `step_wait`."""
        raise _no_first_ready("send")

    def recv(self, num_copies: int | None = None) -> NoReturn:
        """Refused, as `send` is."""
        raise _no_first_ready("recv")

    def action_masks(self, copies: Copies = None) -> NDArray[np.bool_]:
        """The learner's legal moves, as `MultiAgentVecEnv.action_masks` finds them."""
        self._require_control("read the action masks", phases.READ_ROWS)
        return self._rows.legal_moves(np.array(chosen_copies(copies, self.num_copies), np.intp))

    def __repr__(self) -> str:
        seats = [self._players[place] for place in self._seats]
        return f"{super().__repr__()[:-1]}, seat={seats if len(seats) > 1 else seats[0]!r})"

    @property
    def _buffers(self) -> Buffers:
        self._engine.require("read its rows", phases.OPEN)
        return self._rows.buffers

    def _reset(self, seed: Seed, options: ResetOptions, mask: NDArray[np.bool_] | None) -> Batch:
        rows = self._rows
        if self._engine.suspended:  # every game was dropped, so none was missed
            rows.clear()
        elif mask is not None and not mask.all():
            self._require_control("reset only some copies", phases.RESET_SOME)
        rows.open()
        rows.reset(seed, options, mask)
        self._take_control()
        self._play_to_learner(rows.everyone[:0], options)
        return rows.batch(None, stepped=False)

    def _side_name(self, side: int) -> str:
        return str(self._players[side])

    def _identity(self) -> State:
        return {**super()._identity(), "a view of the seats": [*map(self._side_name, self._seats)]}

    def _state(self) -> State:
        state = super()._state()
        return state | {"games": self._rows.save(state["games"])}

    def _resume(self, state: State, truncate: bool) -> Batch:
        return self._rows.load(state, truncate)

    def _load(self, state: State, *, truncate: bool) -> Any:
        result = super()._load(state, truncate=truncate)
        self._unplayed = []
        self.row_agents = [self._players[place] for place in self._seat.tolist()]
        return result

    def _play_to_learner(self, stepped: Indices, options: ResetOptions) -> None:
        """Play rounds until each copy is at the learner's turn, or shows the end of its game."""
        engine, rows = self._engine, self._rows
        self._control.holder = None  # an error or interrupt leaves copies on others' turns
        self._unplayed, self._exits = [], {}
        for rounds in range(self._max_wait + 1):
            again = self._follow(stepped)
            if len(again) and self.autoreset_mode is AutoresetMode.DISABLED:
                rows.reset(None, options, np.isin(rows.everyone, again))
                again = self._follow(again[:0])
            to_move = rows.log.to_move
            waiting = np.flatnonzero((to_move >= 0) & (to_move != self._seat))
            stepped = np.union1d(waiting, again) if len(again) else waiting
            if not len(stepped):
                self._control.holder = self._token
                return
            if rounds < self._max_wait:
                moves = [self._ask(*each) for each in self._by_opponent(waiting)]
                engine.step_some(stepped.tolist())
                for move in moves:
                    move.played()
        raise self._starved(int(stepped[0]))

    def _follow(self, stepped: Indices) -> Indices:
        """Take in the engine's last call. Return the idle copies that need another game."""
        rows, log, players = self._rows, self._rows.log, self._engine.buffers.teams[0]
        own = self._learner_rows()[stepped]
        self._owed[stepped] += players.rewards[own]
        self._returns[stepped] += players.rewards.reshape(self._returns.shape)[stepped]
        ended = np.array(log.ended, np.intp)
        played, unplayed = ended[self._moved[ended]], ended[~self._moved[ended]]
        if len(left := stepped[players.finished[own]]):
            rows.finish(left[moved := self._moved[left]], self._seat)
            if early := left[~moved].tolist():  # the others may play on for some rounds
                infos = rows.exit_infos()
                self._exits |= {c: infos.get((c, int(self._seat[c])), {}) for c in early}
        if len(ended):
            rows.arrays.rewards[played] = self._owed[played]
            for copy in unplayed.tolist():
                reward = float(np.float32(self._owed[copy]))
                info = self._exits.pop(copy, {})
                self._unplayed.append(Unplayed(copy, reward, copy in log.cut_short, info))
            self._score(self._seat)
            self._moved[ended] = False
        if began := log.began:
            numbers = self._engine.episodes.numbers
            turns = [(copy + numbers[copy]) % len(self._seats) for copy in began]
            self._seat[began], self._owed[began], self._moved[began] = self._seats[turns], 0, False
            if len(self._seats) > 1:
                self.row_agents = [self._players[place] for place in self._seat.tolist()]
            self._begin_games()
        rows.follow(played, self._seat)
        return unplayed[:0] if self._engine.suspended else unplayed[log.to_move[unplayed] < 0]

    def _by_opponent(self, waiting: Indices) -> list[tuple[PolicyRunner, Indices]]:
        """Each policy that some of these copies wait on, and those copies."""
        runners, to_move = list(self._runners()), self._rows.log.to_move[waiting]
        groups = [waiting]
        if len(runners) != 1:
            groups = [waiting[self._seats_of(each)[to_move]] for each in runners]
        return [pair for pair in zip(runners, groups, strict=True) if len(pair[1])]

    def _seats_of(self, runner: PolicyRunner) -> NDArray[np.bool_]:
        return np.array([self._opponents.get(each) is runner for each in range(len(self._players))])

    def _ask(self, runner: PolicyRunner, copies: Indices) -> Move:
        try:
            return self._rows.ask(runner, copies)
        except Exception as error:  # by now other moves have been played
            if isinstance(error, VecEnvValueError | VecEnvTypeError):
                error.args = (str(error).removesuffix(NO_COPY_STEPPED).rstrip(),)
            places = np.unique(self._rows.log.to_move[copies])  # a runner is named after one seat
            seats = " and ".join(repr(self._players[place]) for place in places)
            error.__notes__ = [
                *(each for each in getattr(error, "__notes__", ()) if runner.name not in each),
                f"This came from the opponent in seat {seats}, which was asked for {len(copies)} "
                "moves. The games cannot go on: call reset().",
            ]
            raise

    def _opponent_returns(self) -> dict[str, NDArray[np.float64]]:
        width, fixed, returns = len(self._players), len(set(self._seats)) == 1, {}
        for after in range(1, width):  # if the learner changes seats, they are counted from it
            place = (self._seats[0] + after) % width
            name = self._side_name(place) if fixed else f"opponent_{after}"
            returns[name] = self._returns_after(after)
        return returns

    def _returns_after(self, places: int) -> NDArray[np.float64]:
        """For each copy: the return of the player who sits that far after the learner."""
        return self._returns[self._rows.everyone, (self._seat + places) % len(self._players)]

    def _learner_rows(self) -> Indices:
        return self._rows.everyone * len(self._players) + self._seat

    def _find(self, player: Any) -> int | None:
        try:  # by hash, because `==` between a list and a NumPy id gives an array
            return {each: place for place, each in enumerate(self._players)}.get(player)
        except TypeError:
            return None

    def _place(self, what: str, player: Any) -> int:
        if (place := self._find(player)) is None:
            raise VecEnvValueError(
                f"Expected the {what} to be one of the players {self._players}, got "
                f"{brief(player)}."
            )
        return place

    def _starved(self, copy: int) -> VecEnvStateError:
        games = sum(game.copy == copy for game in self._unplayed)
        return VecEnvStateError(
            f"Copy {copy}: the seat {self.row_agents[copy]!r} has had no move and no result in "
            f"{self._max_wait} moves of the opponents, during which {games} games ended without "
            "it. Make a view of a seat that gets to move, or with a higher max_wait."
            + ("" if games else " If a game can go on for ever, give it a time limit.")
        )


def _no_first_ready(method: str) -> VecEnvTypeError:
    return VecEnvTypeError(
        f"A view of turn-based games has no {method}(), because it calls each opponent on all the "
        "copies that wait for it. Use step(), or send() and recv() of the turn-based env itself."
    )

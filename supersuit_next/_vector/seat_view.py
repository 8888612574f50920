"""One seat of a turn-based game as an ordinary vector env, with policies in the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, count
from supersuit_next._core.arrays import any_set
from supersuit_next._core.batch import ALL, WHOLE_STEP, Batch, Flags, Sides, Unplayed
from supersuit_next._core.errors import (
    NO_COPY_STEPPED,
    VecEnvStateError,
    VecEnvTypeError,
    VecEnvValueError,
)
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.options import ResetOptions
from supersuit_next._core.seeds import seed_array
from supersuit_next._core.states import State
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Move, Policy, by_side
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._policies.sides import side_of_each
from supersuit_next._vector.handle import EnvHandle
from supersuit_next._vector.protocol import Rows, Seed
from supersuit_next._vector.turn_rows import CopyRows, Indices
from supersuit_next._vector.vector_env import MultiAgentVecEnv
from supersuit_next._vector.views import ViewStepper

_WHY_BEHIND = (
    "the copies were last stepped or reset through the turn-based env or another view, or an "
    "opponent failed, so this view is not at its own turn"
)


class SeatView(MultiAgentVecEnv):
    """A row per copy for one learner, in turn-based games whose other seats policies play.

    Make one with `TurnBasedVecEnv.view`. It shares the copies, so closing it closes them, and once
    anything else has stepped or reset them, it refuses to step until it has been reset.

    A step plays the learner's move, and then the opponents' until it is the learner's turn again.
    Its reward is all that the learner was paid meanwhile. An episode is a game: if the learner
    leaves early, the rest is played out within that step, and the last observation is its own. If
    an opponent fails, the view needs a `reset`. After `send`, the opponents reply in `recv`, in
    the copies that it returns.

    A game that ends before the learner's first move is followed by another: by autoreset, with
    `autoreset_options`, or in DISABLED mode within the same `reset`.

    Attributes:
        possible_agents: The seat, or `["learner"]` if it takes several.
        sides: The side of each player. Players on one side win or lose together.
    """

    def __init__(
        self,
        _engine: Engine,
        seat: Any,
        opponents: Policy | Mapping[Any, Policy] | None,
        deterministic: bool,
        max_wait: int,
        sides: TeamRule | None = None,
    ) -> None:
        self._players = players = list(_engine.layout.agents)
        alone = {each: [each] for each in players}
        self.sides: dict[Any, str] = side_of_each(alone, sides, _engine.settings)
        several = isinstance(seat, list | tuple) and seat and self._find(seat) is None
        seats = [self._place("seat", each) for each in (seat if several else [seat])]
        rows = CopyRows(_engine, players[seats[0]] if len(set(seats)) == 1 else "learner")
        most = count("max_wait", max_wait, least=1)
        self._view = _SeatStepper(_engine, rows, seats, self.sides, deterministic, most)
        super().__init__(_engine, self._view, EnvHandle(_engine, rows.batcher, grouping=str))

        self._others = [place for place in range(len(players)) if {place} != set(seats)]
        needed = [players[place] for place in self._others]
        for player, policy in by_side("opponents", opponents, needed).items():
            if self._place("opponent's seat", player) in self._others:  # a dict may serve any view
                self.set_opponent(player, policy)
        if missing := [players[p] for p in self._others if p not in self._view.opponents]:
            raise VecEnvValueError(
                f"Expected an opponent for each of the seats {needed}, but {missing} have none. "
                "Pass opponents= one policy for all, such as RandomPolicy(), or a dict by seat."
            )

    @property
    def row_agents(self) -> list[Any]:
        """The learner's seat in each copy's current game."""
        return [self._players[place] for place in self._view.seat.tolist()]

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
        self._view.set_opponent(place, policy, deterministic)

    def __repr__(self) -> str:
        seats = [self._players[place] for place in self._view.seats]
        return f"{super().__repr__()[:-1]}, seat={seats if len(seats) > 1 else seats[0]!r})"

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


class _SeatStepper(ViewStepper):
    """Makes the learner's move, and then the opponents' until it is the learner's turn again.

    Attributes:
        seats: The places that a copy's successive games give the learner in turn.
        seat: The learner's place in each copy's current game.
    """

    def __init__(
        self,
        engine: Engine,
        rows: CopyRows,
        seats: list[int],
        sides: Mapping[Any, str],
        deterministic: bool,
        max_wait: int,
    ) -> None:
        self._players = players = engine.layout.agents
        super().__init__(engine, sides, deterministic, _WHY_BEHIND)
        self._rows, self._max_wait, copies = rows, max_wait, len(rows.everyone)
        self.seats = np.array(seats, np.int64)
        self.seat = np.resize(self.seats, copies)
        self._player_rows = np.arange(self._returns.size).reshape(copies, -1)  # in the engine's
        self._owed = np.zeros(copies)  # paid to the learner, and not yet in a reward
        self._moved = np.zeros(copies, np.bool_)  # the learner has had a move in this game
        self._seeds_moved_in: list[int | None] = [None] * copies  # at the learner's last move
        self._unplayed: list[Unplayed] = []  # in the last call
        self._exits: dict[int, dict[Any, Any]] = {}  # by copy: its last info in such a game
        # If the learner changes seats, its opponents are named by how far after it they sit.
        is_fixed, others = len(set(seats)) == 1, range(1, len(players))
        names = [
            self._names[(seats[0] + after) % len(players)] if is_fixed else f"opponent_{after}"
            for after in others
        ]
        self._scores = Sides(self._returns, self.seat, dict(zip(names, others, strict=True)), True)

    def set_opponent(self, place: int, policy: Policy, deterministic: bool | None) -> None:
        name = f"the opponent in seat {self._players[place]!r}"
        runner = self._runner(policy, 0, deterministic, name)
        # A policy in several seats is called once for them all.
        same = (each for each in self._runners() if each.plays_as(runner))
        self.opponents[place] = next(same, runner)

    def reset(
        self, seed: Seed, options: ResetOptions, masks: Sequence[Flags] | None = None
    ) -> list[Batch]:
        rows, mask = self._rows, masks[0] if masks else None
        if self._engine.suspended:  # every game was dropped, so none was missed
            rows.clear()
        elif mask is not None and not mask.all():
            self._require_up_to_date("reset only some copies", phases.RESET_SOME)
        was_up_to_date = self._is_up_to_date()
        rows.open()
        rows.reset(seed, options, mask)
        if not was_up_to_date:
            self._forget_games()
        self._play_to_learner(rows.everyone[:0], options)
        return self._finish(rows.batch(None, stepped=False))

    def send(
        self, actions: Sequence[Any], rows: Rows | None = None, copies: list[int] | None = None
    ) -> None:
        """Start the learner's moves. The opponents' follow in `recv`."""
        seeds = self._engine.episodes.seeds
        if rows is None:
            self._require_up_to_date("step", phases.STEP_ASYNC)
            self._engine.send(actions, (self._learner_rows(),))
            self._moved |= self._rows.log.to_move >= 0
            self._seeds_moved_in = list(seeds)
        else:
            self._require_up_to_date("send actions", phases.SEND)
            self._engine.send(actions, (self._learner_rows()[rows[0]],), copies)
            self._moved[rows[0]] |= self._rows.log.to_move[rows[0]] >= 0
            for copy in rows[0].tolist():
                self._seeds_moved_in[copy] = seeds[copy]
        self._catch_up()

    def recv(self, num_copies: int | None = WHOLE_STEP) -> list[Batch]:
        self._receive(num_copies)
        rows, own, copies = self._rows, self._rows.arrays, self._rows.log.returned
        chosen = rows.everyone if copies is None else np.array(copies, np.intp)
        rows.open()
        rows.clear(ALL if copies is None else chosen)
        self._play_to_learner(chosen, None)
        playing = chosen[self._moved[chosen]]
        if any_set(own.finished[playing]):  # the learner left, and has come back
            rows.clear(playing)
        own.rewards[playing], self._owed[playing] = self._owed[playing], 0
        batch = rows.batch(copies, stepped=True)
        if self._unplayed and "episode_seed" in batch.infos.get("final_info", ()):
            # The game before the current one may not be the one that the learner finished.
            played = seed_array([seed or 0 for seed in self._seeds_moved_in])
            batch.infos["final_info"]["episode_seed"] = (played * own.finished)[chosen]
        return self._finish(batch)

    def action_masks(self, team: int, copies: Sequence[int], final: bool = False) -> Flags:
        self._require_up_to_date("read the action masks", phases.READ_ROWS)
        return self._rows.action_masks(team, copies, final)

    def identity(self) -> State:
        seats = [self._names[place] for place in self.seats]
        return {**self._engine.identity(), "a view of the seats": seats}

    def _save_games(self) -> State:
        return self._rows.save(self._engine.save())

    def _load_games(self, state: State, truncate: bool) -> Batch:
        return self._rows.load(state, truncate)

    def _save_own(self) -> State:
        return {**super()._save_own(), "seat": self.seat, "owed": self._owed, "moved": self._moved}

    def _load_own(self, state: State) -> None:
        super()._load_own(state)
        self.seat[...], self._owed, self._moved = state["seat"], state["owed"], state["moved"]

    def _finish(self, batch: Batch) -> list[Batch]:
        batch.facts.sides, batch.facts.unplayed = self._scores, self._unplayed
        self._catch_up()
        return [batch]

    def _play_to_learner(self, stepped: Indices, options: ResetOptions) -> None:
        """Play rounds until each copy is at the learner's turn, or shows the end of its game."""
        engine, rows = self._engine, self._rows
        self._unplayed, self._exits = [], {}
        for rounds in range(self._max_wait + 1):
            again = self._follow(stepped)
            if len(again) and rows.log.mode is AutoresetMode.DISABLED:
                rows.reset(None, options, np.isin(rows.everyone, again))
                again = self._follow(again[:0])
            to_move = rows.log.to_move
            waiting = ((to_move >= 0) & (to_move != self.seat)).nonzero()[0]
            stepped = np.union1d(waiting, again) if len(again) else waiting
            if not len(stepped):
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
        everyones = self._player_rows.take(stepped, 0)
        self._returns.ravel()[everyones] += players.rewards[everyones]
        ended = np.array(log.ended, np.intp)
        had_moved = self._moved[ended]
        played, unplayed = ended[had_moved], ended[~had_moved]
        if len(left := stepped[finished := players.finished[own]]):
            rows.finish(left[moved := self._moved[left]], own[finished][moved])
            if early := left[~moved].tolist():  # the others may play on for some rounds
                infos = rows.exit_infos()
                self._exits |= {c: infos.get((c, int(self.seat[c])), {}) for c in early}
        if len(ended):
            rows.arrays.rewards[played] = self._owed[played]
            for copy in unplayed.tolist():
                reward = float(np.float32(self._owed[copy]))
                info = self._exits.pop(copy, {})
                self._unplayed.append(Unplayed(copy, reward, copy in log.cut_short, info))
            self._score(self.seat)
            self._moved[ended] = False
        if began := log.began:
            numbers = self._engine.episodes.numbers
            new = np.array(began, np.intp)
            self._owed[new], self._moved[new] = 0, False
            if len(self.seats) > 1:
                turns = [(copy + numbers[copy]) % len(self.seats) for copy in began]
                self.seat[new] = self.seats[turns]
            self._begin_games()
        rows.follow(played, self.seat)
        if self._engine.suspended or not len(unplayed):
            return unplayed[:0]
        return unplayed[log.to_move[unplayed] < 0]

    def _by_opponent(self, waiting: Indices) -> list[tuple[PolicyRunner, Indices]]:
        """Each policy that some of these copies wait on, and those copies."""
        runners, to_move = list(self._runners()), self._rows.log.to_move[waiting]
        groups = [waiting]
        if len(runners) != 1:
            groups = [waiting[self._seats_of(each)[to_move]] for each in runners]
        return [pair for pair in zip(runners, groups, strict=True) if len(pair[1])]

    def _seats_of(self, runner: PolicyRunner) -> NDArray[np.bool_]:
        return np.array([self.opponents.get(each) is runner for each in range(len(self._players))])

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

    def _learner_rows(self) -> Indices:
        return self._player_rows[:, 0] + self.seat

    def _starved(self, copy: int) -> VecEnvStateError:
        seat = self._players[self.seat[copy]]
        games = sum(game.copy == copy for game in self._unplayed)
        return VecEnvStateError(
            f"Copy {copy}: the seat {seat!r} has had no move and no result in "
            f"{self._max_wait} moves of the opponents, during which {games} games ended without "
            "it. Make a view of a seat that gets to move, or with a higher max_wait."
            + ("" if games else " If a game can go on for ever, give it a time limit.")
        )

"""A pool of opponents, from which each game draws one."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, count, number
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.seeds import mix, mix_arrays, uniform
from supersuit_next._core.states import State, damaged, require_like
from supersuit_next._engine.actions import ActionWriter
from supersuit_next._policies.players import (
    LibraryPolicy,
    Move,
    Player,
    Policy,
    Request,
    Seats,
    check_policy,
    policy_identity,
)
from supersuit_next._policies.seating import kept, make_player


class OpponentPool(LibraryPolicy):
    """Draws one of its policies for each game of each copy, and keeps the learner's score.

    At each step, every policy that is in a game is called once, on the rows of its own games. A
    draw depends only on the weights, `seed`, the seed of the copy and the game, so `reset(seed=)`
    repeats a run on every backend. `add` and new `weights` apply to games that begin afterwards.

    A model is copied as it joins, with the preprocessing that it has learned under, so its later
    learning does not count. A function is used as it is.

    Only games that are played through a view are scored. The learner wins if its side's return is
    the highest, and draws if another side's is as high. Partners are one side: see the view's
    `sides`. A game that a reset or a restart cuts short is not counted, nor is one that the pool
    joined midway.

    A view's `state_dict` holds the weights, the score and the draws, but not the policies. Before
    loading it, give the pool the same ones in the same order.

    Args:
        policies: One or more, of any kind but a pool.
        weights: How likely each is to be drawn, in proportion. By default all are 1.
        seed: Another seed gives other draws in the same games.

    Attributes:
        wins: For each policy, how many games the learner has won against it.
        draws: Likewise, how many it has drawn.
        losses: Likewise, how many it has lost.
    """

    def __init__(
        self, policies: Iterable[Policy], *, weights: Iterable[float] | None = None, seed: int = 0
    ) -> None:
        self._seed = count("seed", seed, least=0)
        self._salt = mix("pool", self._seed)
        given = _listed("policies", policies)
        if not given:
            raise VecEnvValueError("A pool needs a policy. Begin with [sn.RandomPolicy()].")
        self._policies = [_member(policy, index) for index, policy in enumerate(given)]
        self.weights = [1.0] * len(self) if weights is None else weights
        self.wins: NDArray[np.int64] = np.zeros(len(self), np.int64)
        self.draws: NDArray[np.int64] = np.zeros(len(self), np.int64)
        self.losses: NDArray[np.int64] = np.zeros(len(self), np.int64)

    def __len__(self) -> int:
        return len(self._policies)

    def __repr__(self) -> str:
        return f"OpponentPool({len(self)} policies, weights={brief(self._weights)})"

    @property
    def policies(self) -> tuple[Policy, ...]:
        """The policies, in the order in which they joined.

        For a model this is its copy, which is in a `FrozenPolicy` if it needs preprocessing.
        """
        return tuple(self._policies)

    @property
    def weights(self) -> tuple[float, ...]:
        """A weight for each policy. Assign all of them to reweight the pool; 0 retires a policy."""
        return self._weights

    @weights.setter
    def weights(self, weights: Iterable[float]) -> None:
        read = tuple(_weight("each weight", each) for each in _listed("weights", weights))
        if len(read) != len(self) or not any(read):
            raise VecEnvValueError(
                f"Expected a weight for each of the pool's {len(self)} policies, and one above 0, "
                f"got {brief(list(read))}."
            )
        self._weights = read

    def add(self, policy: Policy, *, weight: float = 1.0) -> None:
        """Put a policy, as it is now, at the end of the pool. It has no score yet."""
        weight = _weight("weight", weight)
        self._policies.append(_member(policy, len(self)))
        self._weights += (weight,)
        self.wins, self.draws, self.losses = (
            np.append(each, 0) for each in (self.wins, self.draws, self.losses)
        )

    def _player(self, seats: Seats) -> Player:
        return _PoolPlayer(self, seats)

    def _identity(self, name: str) -> State:
        identity = {
            f"{name} as": "an OpponentPool",
            f"{name} having the seed": self._seed,
            f"{name} having the size": len(self),
        }
        for index, policy in enumerate(self._policies):
            identity |= policy_identity(policy, f"policy {index} of {name}")
        return identity

    def _draw(self, game_seeds: NDArray[np.uint64]) -> NDArray[np.intp]:
        """The index of the policy that plays each of these games."""
        so_far = np.cumsum(np.divide(self._weights, max(self._weights)))
        draws = uniform(mix_arrays(game_seeds, self._salt))
        return np.searchsorted(so_far / so_far[-1], draws, side="right")


class _PoolPlayer(Player):
    keeps_score = True

    def __init__(self, pool: OpponentPool, seats: Seats) -> None:
        self._pool, self._seats = pool, seats
        self._drawn = np.zeros(seats.num_copies, np.intp)  # each copy's policy
        self._players: dict[int, Player] = {}
        # Each policy's actions are checked as they are gathered, so that an error names the policy.
        leaves = seats.team.action.leaves
        self._actions = [np.zeros((seats.num_rows, *leaf.shape), leaf.dtype) for leaf in leaves]
        self._live = np.zeros(seats.num_rows, np.bool_)
        self._writer = ActionWriter(seats.team, self._actions, self._live)
        self._add_players()

    def begin(self, copies: NDArray[np.intp], game_seeds: NDArray[np.uint64]) -> None:
        self._add_players()
        self._drawn[copies] = drawn = self._pool._draw(game_seeds)
        for index in set(drawn.tolist()):
            self._players[index].begin(copies[drawn == index], game_seeds[drawn == index])

    def propose(self, request: Request) -> Move:
        self._add_players()
        team, moves = self._seats.team, []
        drawn = self._drawn[request.rows // len(team.agents)]
        self._live[request.rows] = request.live
        shared = request._replace(
            action_masks=cache(request.action_masks), move_seeds=cache(request.move_seeds)
        )
        for index in sorted(set(drawn.tolist())):
            own = self._part(shared, np.flatnonzero(drawn == index))
            try:
                moves.append(self._players[index].propose(own))
                self._writer.write(moves[-1].actions, own.rows)
            except Exception as error:
                error.add_note(f"The pool was calling its policy {index}.")
                raise

        def played() -> None:
            for move in moves:
                move.played()

        return Move(team.action.batch([array[request.rows] for array in self._actions]), played)

    def score(self, copies: NDArray[np.intp], outcomes: NDArray[np.int8]) -> None:
        pool = self._pool
        for outcome, counts in ((1, pool.wins), (0, pool.draws), (-1, pool.losses)):
            np.add.at(counts, self._drawn[copies[outcomes == outcome]], 1)

    def save(self) -> State:
        pool = self._pool
        return {
            "pool": {
                "weights": pool.weights,
                "wins": np.asarray(pool.wins),
                "draws": np.asarray(pool.draws),
                "losses": np.asarray(pool.losses),
            },
            "drawn": self._drawn,
            "members": {index: player.save() for index, player in self._players.items()},
        }

    def load(self, state: State) -> None:
        pool, saved = self._pool, state["pool"]
        require_like({"drawn": self._drawn}, state)
        if any(saved[key].shape != (len(pool),) for key in ("wins", "draws", "losses")):
            raise damaged("it does not have a score for each policy of the pool")
        if not {*state["drawn"].tolist(), *state["members"]} <= set(range(len(pool))):
            raise damaged("it names a policy that the pool does not have")
        pool.weights = saved["weights"]
        pool.wins, pool.draws, pool.losses = saved["wins"], saved["draws"], saved["losses"]
        self._drawn, self._players = state["drawn"], {}
        for index, member in state["members"].items():
            self._player_of(index).load(member)

    def _add_players(self) -> None:
        """Give each policy that can be drawn a player, so one that cannot play is refused early."""
        if len(self._players) < len(self._pool):
            for index, weight in enumerate(self._pool.weights):
                if weight:
                    self._player_of(index)

    def _player_of(self, index: int) -> Player:
        if index not in self._players:
            seats = self._seats._replace(name=_name(index))
            self._players[index] = make_player(self._pool._policies[index], seats)
        return self._players[index]

    def _part(self, request: Request, places: NDArray[np.intp]) -> Request:
        """The part of the request that is at these indices into its rows."""
        tree = self._seats.team.observation
        batches = [leaf.pick(request.observations) for leaf in tree.leaves]
        observations = tree.nest(
            tuple(batch[place] for place in places) if isinstance(batch, tuple) else batch[places]
            for batch in batches
        )
        return Request(
            request.rows[places],
            observations,
            request.live[places],
            request.starts[places],
            lambda: request.action_masks()[places],
            lambda *period: request.move_seeds(*period)[places],
            whole=False,
            waiting=None if request.waiting is None else request.waiting[places],
        )


def _name(index: int) -> str:
    return f"policy {index} of the pool"


def _member(policy: Any, index: int) -> Any:
    check_policy(policy, _name(index))
    if isinstance(policy, OpponentPool):
        raise VecEnvTypeError("A pool cannot hold a pool. Add each of its policies instead.")
    return kept(policy, _name(index))


def _weight(name: str, value: Any) -> float:
    plain = bool(value) if isinstance(value, np.bool_) else value  # a bool mask can be weights
    return number(name, plain, "0 or more, and finite", lambda weight: 0 <= weight < math.inf)


def _listed(name: str, values: Any) -> list[Any]:
    if not np.iterable(values) or isinstance(values, str | Mapping | set):
        raise VecEnvTypeError(f"Expected {name} to be a list, got {brief(values)}.")
    return list(values)

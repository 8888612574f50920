"""`FrozenPolicy`, which plays rows of a vector env, or one plain env through `act`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief, choose
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath
from supersuit_next._core.seeds import mix_arrays
from supersuit_next._core.states import State
from supersuit_next._policies.bare import bare_player
from supersuit_next._policies.frozen import layers, stored
from supersuit_next._policies.frozen.stages import Preprocessing, StagedPlayer
from supersuit_next._policies.frozen.translation import RowTranslator, Training, Translator
from supersuit_next._policies.players import (
    LibraryPolicy,
    Model,
    Move,
    Player,
    Request,
    Seats,
    check_policy,
    policy_identity,
)
from supersuit_next._policies.snapshots import snapshot_of
from supersuit_next._preprocess.stages import Stage


class FrozenPolicy(LibraryPolicy):
    """A policy with a snapshot of the preprocessing that it was trained under.

    It takes an env's own observations and gives its own actions, so it plays as it did in training
    as an opponent, in a pool, in `evaluate`, and on one plain env through `act`. The vector env
    that it plays in may have `pad` and `agent_id` or not. It can play any agent that has the
    spaces it was trained on, and each place where it plays has its own stacks and memory.

    It carries `pad`, `agent_id`, `NormalizeObservation` and `FrameStackObservation`, and SB3's
    `VecNormalize`, `VecTransposeImage` and `VecFrameStack`. Any other wrapper that changes
    observations or actions is refused. So is one of your own, unless it has
    `adds_preprocessing = False` to say that it changes neither, or overrides only `_after_step`
    and returns the observations that it gets. What the env's factory does is a part of the env.

    An SB3 model that has its env gets all this without a `FrozenPolicy`, in a view, a pool or
    `evaluate`. You need one for any other policy, for `act`, and to save the preprocessing.

    Args:
        policy: A function or a model, as `Policy` describes them. A model is copied, so its later
            learning does not count.
        envs: What it was trained on, with all the wrappers: for SB3, `model.get_env()`. Later
            changes to its statistics do not count, and it may be closed.
        team: For an env of teams, the team that it played.

    Attributes:
        policy: The function, or the copy of the model. An SB3 model's has no env and no buffer.
    """

    def __init__(
        self, policy: Callable[..., Any] | Model, envs: Any, *, team: str | None = None
    ) -> None:
        preprocessing = layers.read(envs, team, _checked(policy))
        self.__setstate__((snapshot_of(policy), preprocessing))

    @classmethod
    def load(cls, path: FilePath, policy: Callable[..., Any] | Model) -> Self:
        """Give a policy the preprocessing that `save` wrote. No code from the file is run."""
        policy = snapshot_of(_checked(policy))
        with stored.loaded(path) as preprocessing:
            return cls._of(policy, preprocessing)

    @classmethod
    def _of(cls, policy: Any, preprocessing: Preprocessing) -> Self:
        """One that holds these two as they are."""
        frozen = cls.__new__(cls)
        frozen.__setstate__((policy, preprocessing))
        return frozen

    def save(self, path: FilePath) -> None:
        """Write the preprocessing, without the policy. A failure leaves an earlier file intact."""
        stored.save(self._preprocessing, path)

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        *,
        action_masks: Mapping[Any, Any] | None = None,
        deterministic: bool = True,
    ) -> dict[Any, Any]:
        """Choose an action for each agent that is about to act in one plain PettingZoo env.

        Each call is one step of those agents, which their frame stacks and a recurrent model
        remember. Call `reset` before each game. A call that raises is not remembered.

        Args:
            observations: By agent, as the env gave them. In a turn-based env, only the mover's.
            infos: By agent. They are needed only if the action masks are there.
            action_masks: By agent, if they are in neither the observations nor the infos. If the
                policy takes masks and the env has none, pass `{}`.
            deterministic: Whether a model takes its likeliest action, rather than sampling one.
        """
        deterministic = choose("deterministic", deterministic, (True, False))
        observations = _by_agent("observations", observations)
        extra = {} if infos is None else _by_agent("infos", infos)
        if action_masks is not None:
            extra["action_mask"] = _by_agent("action_masks", action_masks)
        agents = sorted(observations, key=self._row)
        if not agents:
            return {}
        translator, rows = self._translator, np.array([*map(self._row, agents)], np.intp)
        seen = {
            agent: translator.observation(self._row(agent), observations[agent]) for agent in agents
        }
        live, tree = np.ones(len(rows), np.bool_), translator.team.observation
        player, needs_masks = self._player_for_act(deterministic)
        expected = needs_masks and action_masks is None
        request = Request(
            rows,
            translator.batch("observation", tree, [*seen.values()], rows, live),
            live,
            self._moves[rows] == 0,
            lambda: self._training.legal_actions(seen, extra, expected=expected)[rows],
            partial(self._move_seeds, rows),
            whole=False,
        )
        move = player.propose(request)
        actions = dict(zip(agents, translator.actions(move.actions, request), strict=True))
        move.played()
        self._moves[rows] += 1
        return {agent: actions[agent] for agent in observations}

    def reset(self, *agents: Any) -> None:
        """Have `act` begin a new game. Or name agents that are born again within a game."""
        rows = [*map(self._row, agents)] or slice(None)
        self._moves[rows] = self._seeds[rows] = 0

    def __repr__(self) -> str:
        return f"FrozenPolicy({brief(self.policy)}, {self._preprocessing.outline()})"

    def __getstate__(self) -> tuple[Any, Preprocessing]:
        return self.policy, self._preprocessing  # without the game that `act` is in

    def __setstate__(self, state: tuple[Any, Preprocessing]) -> None:
        self.policy, self._preprocessing = state
        unification, team, _ = self._preprocessing
        self._training = training = Training(unification, team)
        agents = training.team.agents
        # The state of the one game that `act` plays. Each agent is a row.
        self._rows = {agent: row for row, agent in enumerate(agents)}
        self._moves = np.zeros(len(agents), np.uint64)  # in the agent's current episode
        self._seeds = np.zeros(len(agents), np.uint64)  # of that episode, or 0 until one is needed
        self._act_player: tuple[bool, Player, bool] | None = None
        routes = [*map(training.route_from_env, agents)]
        self._translator = Translator(training.team, len(agents), routes)

    def _player(self, seats: Seats) -> Player:
        layers.require_raw(seats)
        return TranslatedPlayer(self.policy, self._preprocessing.stages, self._training, seats)

    def _identity(self, name: str) -> State:
        kind = policy_identity(self.policy, name)[f"{name} as"]
        steps = self._preprocessing.outline()
        return {f"{name} as": f"a FrozenPolicy of {kind}", f"{name} having the steps": steps}

    def _player_for_act(self, deterministic: bool) -> tuple[Player, bool]:
        """The player, and whether its policy relies on getting masks."""
        if self._act_player is None or self._act_player[0] != deterministic:
            unification, _, stages = self._preprocessing
            seats = Seats(self._training.team, 1, deterministic, "the policy", unification)
            player = StagedPlayer(stages, bare := bare_player(self.policy, seats), seats.num_rows)
            if self._act_player:
                player.load(self._act_player[1].save())
            self._act_player = deterministic, player, bare.needs_masks
        return self._act_player[1:]

    def _move_seeds(self, rows: NDArray[np.intp], period: int = 1) -> NDArray[np.uint64]:
        """A plain env's seed is unknown, so as in SB3 these come from NumPy's global generator."""
        new = rows[self._seeds[rows] == 0]
        self._seeds[new] = np.random.randint(1, 2**63, len(new), np.uint64)
        return mix_arrays(self._seeds[rows], self._moves[rows] // np.uint64(period))

    def _row(self, agent: Any) -> int:
        if (row := self._rows.get(agent)) is None:
            raise VecEnvValueError(
                f"This FrozenPolicy plays {list(self._rows)}, but got {agent!r}. Pass only those "
                "of its agents that are to act."
            )
        return row


class TranslatedPlayer(StagedPlayer):
    """Plays rows of a vector env, which may have other options than the policy learned under."""

    def __init__(
        self, policy: Any, stages: Sequence[Stage], training: Training, seats: Seats
    ) -> None:
        self._translator = translator = RowTranslator(training, seats)
        learned = seats._replace(team=translator.team, unification=training.unification)
        super().__init__(stages, bare_player(policy, learned), seats.num_rows)

    def propose(self, request: Request) -> Move:
        move = super().propose(self._translator.request(request))
        return Move(self._translator.actions(move.actions, request), move.played)


def _checked(policy: Any) -> Any:
    check_policy(policy, "policy")
    if isinstance(policy, LibraryPolicy):
        raise VecEnvTypeError(
            f"Expected policy to be a function or a model, got {brief(policy)}, which plays as it "
            "is. For a pool, freeze each of its policies."
        )
    return policy


def _by_agent(name: str, by_agent: Any) -> dict[Any, Any]:
    if not isinstance(by_agent, Mapping):
        raise VecEnvTypeError(
            f"Expected {name} to be a dict by agent, got {brief(by_agent)}. For one agent, pass "
            "{agent: value}."
        )
    return dict(by_agent)

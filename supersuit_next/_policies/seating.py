"""Making the `Player` for any kind of policy, with the preprocessing that it learned under."""

from typing import Any

from supersuit_next._core.states import State
from supersuit_next._policies.bare import bare_player
from supersuit_next._policies.frozen import layers, training
from supersuit_next._policies.frozen.policy import FrozenPolicy, TranslatedPlayer
from supersuit_next._policies.frozen.stages import StagedPlayer
from supersuit_next._policies.networks import is_algorithm
from supersuit_next._policies.players import (
    LibraryPolicy,
    Move,
    Player,
    Request,
    Seats,
    check_policy,
    policy_identity,
)
from supersuit_next._policies.snapshots import snapshot_of


def make_player(policy: Any, seats: Seats) -> Player:
    """The player that plays these rows with the policy. A `LibraryPolicy` makes its own."""
    check_policy(policy, seats.name)
    if isinstance(policy, LibraryPolicy):
        return policy._player(seats)
    return _LivePlayer(policy, seats) if is_algorithm(policy) else bare_player(policy, seats)


def kept(policy: Any, name: str) -> Any:
    """The policy as it is now, preprocessing and all, for a pool. Errors call it `name`."""
    if isinstance(policy, LibraryPolicy):
        return policy
    if not is_algorithm(policy) or policy.get_env() is None:
        return snapshot_of(policy)
    if preprocessing := training.preprocessing_of(policy, name):
        return KeptModel._of(snapshot_of(policy), preprocessing)
    model = snapshot_of(policy)
    model._last_original_obs = None  # any `VecNormalize` left its observations alone
    vars(model).pop(layers.TRAINED_UNDER, None)  # and so did any wrapper that is named there
    return model


class KeptModel(FrozenPolicy):
    """What a pool makes of a model that learned under preprocessing."""

    def _identity(self, name: str) -> State:
        return policy_identity(self.policy, name)  # a state names what the pool was given


class _LivePlayer(Player):
    """Plays an SB3 model that may still be learning, under its env's preprocessing as it is now."""

    def __init__(self, model: Any, seats: Seats) -> None:
        self._model, self._seats = model, seats
        self._player = self._follow_env()

    def propose(self, request: Request) -> Move:
        if self._model.get_env() is not self._env:
            earlier, self._player = self._player, self._follow_env()
            self._player.player.load(earlier.player.save())
        elif self._lacking.layers:
            self._player.stages = self._lacking.stages()  # running means may have moved
        return self._player.propose(request)

    def save(self) -> State:
        return self._player.save()

    def load(self, state: State) -> None:
        self._player.load(state)

    def _follow_env(self) -> StagedPlayer:
        model, seats = self._model, self._seats
        lacking = training.lacking(model, seats)
        player: StagedPlayer
        if lacking.rows is None:
            player = StagedPlayer(lacking.stages(), bare_player(model, seats), seats.num_rows)
        else:
            player = TranslatedPlayer(model, lacking.stages(), lacking.rows, seats)
        self._env, self._lacking = model.get_env(), lacking
        return player

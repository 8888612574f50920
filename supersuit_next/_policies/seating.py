"""Making the `Player` for any kind of policy."""

from typing import Any

from supersuit_next._policies.frozen.layers import warn_of_missing_preprocessing
from supersuit_next._policies.players import LibraryPolicy, Player, Seats, bare_player, check_policy


def make_player(policy: Any, seats: Seats) -> Player:
    """The player that plays these rows with the policy. A `LibraryPolicy` makes its own."""
    check_policy(policy, seats.name)
    if isinstance(policy, LibraryPolicy):
        return policy._player(seats)
    warn_of_missing_preprocessing(policy, seats)
    return bare_player(policy, seats)

"""Making the `Player` for any kind of policy."""

from typing import Any

from supersuit_next._policies.frozen.layers import warn_of_missing_preprocessing
from supersuit_next._policies.players import LibraryPolicy, Player, Seats, bare_player, check_policy


def make_player(policy: Any, seats: Seats) -> Player:
    """Have a policy play these rows. One of this library makes its own player."""
    check_policy(policy, seats.name)
    if isinstance(policy, LibraryPolicy):
        return policy._player(seats)
    warn_of_missing_preprocessing(policy, seats)
    return bare_player(policy, seats)

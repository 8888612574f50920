"""The `simple_crypto` scenario."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supersuit_next._fast.mpe2.base import DARK_RED, GREY, Mpe2Games, Score, Views
from supersuit_next._fast.mpe2.physics import total
from supersuit_next._fast.mpe2.reading import (
    Fact,
    require,
    require_role,
)
from supersuit_next._fast.mpe2.sight import lookup

# A landmark's colour doubles as a message or a key.
_CODES = np.eye(2, 4)


class Crypto(Mpe2Games):
    """Alice sends Bob a message that Eve overhears. The goals are the message and the key."""

    AGENT_TRAITS = ("adversary", "speaker")
    MOVERS = slice(0)
    SPEAKERS = slice(None)
    REQUIRED_COUNTS = (3, 2)
    NUM_GOALS = 2

    def _configure(self, raw: Any) -> None:
        require_role(raw.world.agents, "adversary", slice(1))
        require_role(raw.world.agents, "speaker", slice(2, 3))
        require(raw.world.dim_c == _CODES.shape[1], "dim_c was changed")

    def _score(self) -> Score:
        guesses = self.comm[:2]
        errors = total(np.square(guesses - lookup(_CODES, self.goals[0])).swapaxes(0, 1))
        eve, bob = errors * guesses.any(1)  # Saying nothing is not an error.
        return Score(np.array([-eve, eve - bob, eve - bob]))

    def _views(self) -> Views:
        codes, heard = lookup(_CODES, self.goals), self.comm[2:]
        return [[heard], [codes[1:], heard], [codes[:1], codes[1:]]]

    def _paint(self, world: Any) -> Sequence[ArrayLike]:
        return [DARK_RED, _CODES[self.goals[0, 0]], GREY, *_CODES]

    def _facts(self, raw: Any) -> Iterator[Fact]:
        message, key = self.goals[:, 0]
        for agent in raw.world.agents:
            yield Fact(agent, "_goal_a", raw.world.landmarks[message])
            yield Fact(agent, "_key", _CODES[key].copy() if agent.speaker else None)

    def _read(self, raw: Any) -> None:
        alice = raw.world.agents[2]
        self.goals[:, 0] = raw.world.landmarks.index(alice.goal_a), np.argmax(alice.key)

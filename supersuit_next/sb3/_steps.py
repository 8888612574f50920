"""What the adapter knows about each row, and SB3's `VecEnv` interface has no way to say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from supersuit_next._core.arrays import all_set
from supersuit_next._core.batch import Batch, Facts, Flags, Unplayed

Stock: TypeAlias = Callable[..., Any]  # one of SB3's own functions, which the hook has wrapped


class Step(NamedTuple):
    """What the adapter's last step or reset did to each row.

    Attributes:
        chose: Its agent chose an action.
        lost: Its agent's game crashed, so the step did not happen.
        played: Its agent acted or waited, and the step happened.
        live: Its agent acts next.
        waits: Its agent is in the game, but does not act next.
        began: Its copy began a game.
        ended: Its copy played a game to the end.
        unplayed: The whole games that ended before the learner's first move.
        is_plain: Every row acted and acts next, which is what SB3 takes for granted.
    """

    chose: Flags
    lost: Flags
    played: Flags
    live: Flags
    waits: Flags
    began: Flags
    ended: Flags
    unplayed: Sequence[Unplayed] = ()
    is_plain: bool = False

    @classmethod
    def after_step(cls, batch: Batch, dones: Flags) -> "Step":
        """`dones` is bool, which the batch's flags from another library's wrapper need not be."""
        facts = batch.facts
        going_on = (facts.acted & facts.arrays.acts_next) > dones
        if all_set(going_on) and not (facts.ended or facts.began):
            return _uneventful(len(dones))  # most steps, for which a `Change` would cost too much
        change = batch._replace(terminated=dones, truncated=dones).step_change()
        return cls(
            chose=facts.acted.copy(),
            lost=change.repeated,
            played=change.played,
            live=change.live,
            waits=change.waits,
            began=change.began.repeat(facts.width),
            ended=(change.ended > change.lost).repeat(facts.width),
            unplayed=[game for game in change.unplayed if not game.lost],
            is_plain=all_set(change.acted & change.live),
        )

    @classmethod
    def after_reset(cls, facts: Facts) -> Self:
        """Or after a load, in which no game begins."""
        live = facts.arrays.acts_next.copy()
        return cls.before_any(len(live))._replace(
            live=live,
            waits=facts.arrays.in_game > live,
            began=facts.by_copy(facts.began).repeat(facts.width),
            unplayed=[game for game in facts.unplayed if not game.lost],
        )

    @classmethod
    def before_any(cls, rows: int) -> Self:
        return cls(*np.zeros((7, rows), np.bool_))

    @property
    def acted(self) -> Flags:
        """Its action was used."""
        return self.chose > self.lost

    @property
    def earned(self) -> Flags:
        """Its reward is an agent's. One that joins in mid-game may be paid on that step."""
        return self.played | ((self.live | self.waits) > self.began)


@cache
def _uneventful(rows: int) -> Step:
    """A step in which every agent acted and goes on. Nothing may write to a `Step`'s arrays."""
    everyone = np.ones(rows, np.bool_)
    return Step.before_any(rows)._replace(
        chose=everyone, played=everyone, live=everyone, is_plain=True
    )


@dataclass(eq=False)
class Rows:
    """An adapter's rows, and what it last did to them."""

    width: int  # how many one copy has
    teams: list[str] | None  # each row's, or None if all are of one team
    last_step: Step


class Adapter(VecEnv):
    """The part of `SB3VecEnv` that the hook reads."""

    _for_hook: Rows


def rows_of(env: Any) -> Rows | None:
    """Those of our adapter, if `env` is one, or is SB3 wrappers around one that keep its rows."""
    while isinstance(env, VecEnvWrapper) and env.num_envs == env.venv.num_envs:
        env = env.venv
    return env._for_hook if isinstance(env, Adapter) else None  # noqa: SLF001

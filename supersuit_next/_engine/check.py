"""`check=True`: finding the first NaN, or value outside its space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import first_row
from supersuit_next._core.buffers import Buffers
from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import Layout, Team
from supersuit_next._core.spaces import SpaceTree, bounds


class Checker:
    """Checks the actions, rewards and observations in the buffers.

    An error gives the number of the step, counted from the caller's last `reset` of that copy.
    """

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        self._teams = list(zip(layout.teams, buffers.teams, strict=True))
        self._steps = np.zeros(layout.num_copies, np.int64)

    def before_step(self, copies: Sequence[int]) -> None:
        """Check the actions that these copies are about to get."""
        for team, arrays in self._teams:
            rows = team.row_numbers(copies)
            acting = rows[arrays.acts_next[rows]]
            self._check(team, "action", team.action, arrays.actions, acting, steps_ahead=1)

    def after(self, copies: Sequence[int], *, stepped: bool, has_finals: bool) -> None:
        """Check what a step or reset of these copies wrote."""
        chosen = list(copies)
        self._steps[chosen] = self._steps[chosen] + 1 if stepped else 0
        for team, arrays in self._teams:
            rows, tree = team.row_numbers(copies), team.observation
            if stepped:
                bad = first_row(~np.isfinite(arrays.rewards[rows]))
                if bad is not None:
                    problem = f"reward is {arrays.rewards[rows[bad]]}, but expected a finite number"
                    raise self._error(team, rows[bad], 0, problem)
            if has_finals:
                finished = rows[arrays.finished[rows]]
                self._check(team, "last observation", tree, arrays.final_observations, finished)
            self._check(team, "observation", tree, arrays.observations, rows)

    def _check(
        self,
        team: Team,
        what: str,
        tree: SpaceTree,
        arrays: Sequence[NDArray[Any]],
        rows: NDArray[np.intp],
        steps_ahead: int = 0,
    ) -> None:
        for leaf, array in zip(tree.leaves, arrays, strict=True):
            values = array[rows]
            if leaf.fixed:
                low, high = bounds(leaf.space)
                outside = ~((values >= low) & (values <= high))  # NaN fails both
            else:
                members = [each is None or leaf.space.contains(each) for each in values]
                outside = ~np.array(members, np.bool_)
            bad = first_row(outside)
            if bad is not None:
                value = values[bad : bad + 1][outside[bad : bad + 1]][0]
                problem = f"{what}{leaf.label} holds {brief(value)}, but expected {leaf.space}"
                raise self._error(team, rows[bad], steps_ahead, problem)

    def _error(self, team: Team, row: int, steps_ahead: int, problem: str) -> VecEnvValueError:
        step = self._steps[row // len(team.agents)] + steps_ahead
        return VecEnvValueError(
            f"At step {step}{'' if step else ' (the reset)'}, {team.who(int(row))}: the {problem}. "
            "Mend the env or the policy, widen the space, or turn check off."
        )

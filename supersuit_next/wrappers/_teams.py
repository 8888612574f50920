"""Giving each team its own instance of a user's wrapper."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import VecEnvTypeError
from supersuit_next._core.files import FilePath
from supersuit_next._core.stacks import has_own
from supersuit_next._policies.frozen.layers import team_layer
from supersuit_next._resume.statistics import load_statistics, save_statistics
from supersuit_next._vector.copies import Copies
from supersuit_next._vector.form import ReadyTeams
from supersuit_next._vector.protocol import handle_of, is_ours
from supersuit_next._vector.teams import TeamPart, TeamsReset, TeamsResult
from supersuit_next.wrappers._base import MultiAgentVecWrapper
from supersuit_next.wrappers._per_team import PerTeamWrapper, TeamRows
from supersuit_next.wrappers._running import Normalizer, Scaler

_BYPASSED = ("reset", "step", "step_async", "step_wait", "send", "recv", "close", "close_extras")


class TeamsWrapper(PerTeamWrapper[MultiAgentVecWrapper]):
    """Gives each team of a `TeamsVecEnv` its own instance of a wrapper of yours.

    Use it for a wrapper that keeps something per row. It offers all that the env does but `view`.
    An attribute of the instances reads as a dict by team. Set it to such a dict, with every team,
    or to one value for all.

    Args:
        env: What `make_teams` gave, bare or in other wrappers of `sn.wrappers`.
        wrapper: A `MultiAgentVecWrapper` that works through its two hooks alone.
        *args: What it takes after the env.
        **kwargs: Likewise.

    Attributes:
        by_team: Each team's wrapper, which cannot be stepped alone.
    """

    if TYPE_CHECKING:
        reset: Callable[..., TeamsReset]  # type: ignore[assignment]
        step: Callable[[Mapping[str, Any]], TeamsResult]  # type: ignore[assignment]
        step_wait: Callable[[], TeamsResult]  # type: ignore[assignment]
        recv: Callable[..., ReadyTeams]  # type: ignore[assignment]

    def __init__(
        self, env: Any, wrapper: Callable[..., MultiAgentVecWrapper], /, *args: Any, **kwargs: Any
    ) -> None:
        if not is_ours(env) or handle_of(env).form.names is None:
            raise VecEnvTypeError(
                f"TeamsWrapper wraps what make_teams gives, but got {brief(env)}. Give any other "
                "vector env to the wrapper itself."
            )
        super().__init__(env)

        def make(rows: TeamRows) -> MultiAgentVecWrapper:
            part = TeamPart(env, rows.name)
            return _checked(wrapper(part, *args, **kwargs), part)

        self._make_parts(make)
        spaces = (part.single_observation_space for part in self.by_team.values())
        self.single_observation_space = self._handle.form.join_spaces(spaces)

    def __repr__(self) -> str:
        return f"<{self._saved_name()} for each team, {self.env!r}>"

    def action_masks(
        self, copies: Copies = None, *, teams: Any = None, final: bool = False
    ) -> dict[str, Any]:
        """The legal actions of each team's rows, as its own wrapper gives them."""
        more = {"final": True} if final else {}  # a user's own method need not know of it
        masks: dict[str, Any] = self.env.action_masks(copies, teams=teams, **more)
        for team in masks:
            if has_own(part := self.by_team[team], "action_masks"):
                masks[team] = part.action_masks(*(() if copies is None else (copies,)), **more)
        return masks

    def save(self, path: FilePath) -> None:
        """Write all teams' running statistics to one file. `by_team[team].save` writes one's."""
        save_statistics(self._scalers(), path)

    def load(self, path: FilePath) -> None:
        """Take all teams' running statistics from a file that `save` wrote, or none."""
        load_statistics(self._scalers(), path)

    def _saved_name(self) -> str:
        return type(self._first_part).__name__

    def _scalers(self) -> dict[str, Scaler]:
        scalers = {}
        for team, layer in self.by_team.items():
            if not isinstance(layer, Normalizer):
                raise VecEnvTypeError(
                    f"{type(layer).__name__} has no running statistics. Call save and load on each "
                    "normalising wrapper itself."
                )
            scalers[f"{team}/"] = layer.by_team[team]
        return scalers


@team_layer.register
def _own_wrapper(wrapper: TeamsWrapper, team: str) -> Any:
    return wrapper.by_team[team]


def _checked(layer: Any, rows: Any) -> MultiAgentVecWrapper:
    kind = type(layer)
    if not isinstance(layer, MultiAgentVecWrapper) or layer.env is not rows:
        raise VecEnvTypeError(
            f"Expected one MultiAgentVecWrapper for each team, got {brief(layer)}. Give each "
            "wrapper a TeamsWrapper of its own, and put any other kind on a view."
        )
    for name in _BYPASSED:
        if getattr(kind, name) is not getattr(MultiAgentVecWrapper, name):
            raise VecEnvTypeError(
                f"On an env of teams only the hooks of {kind.__name__} would run, and not its "
                f"{name}(). Wrap a view of one team instead."
            )
    return layer

"""What tells one vector env's saved state from another's, and what is said as one is loaded."""

from collections.abc import Mapping, Sequence
from typing import Any

from supersuit_next._data.layout import CopySpec, Layout
from supersuit_next._data.spaces import SpaceTree
from supersuit_next._engine.journal import Edits
from supersuit_next._util.errors import VecEnvValueError, notify
from supersuit_next._util.options import Settings
from supersuit_next._util.states import State


def identity(layout: Layout, spec: CopySpec, settings: Settings) -> State:
    """All that changes the rows, in a form that no release of NumPy or Gymnasium rewords."""

    def leaves(tree: SpaceTree | None) -> str:
        return "; ".join(f"{x.label}{x.shape} {x.dtype}" for x in tree.leaves) if tree else "none"

    return {
        "the env": spec.name,
        **({"turn-based games": True} if spec.turn_based else {}),
        "num_copies": layout.num_copies,
        "the agents": [[*map(str, team.agents)] for team in layout.teams],
        "the observations": [leaves(team.observation) for team in layout.teams],
        "the actions": [leaves(team.action) for team in layout.teams],
        "the global state": leaves(layout.state),
        "autoreset_mode": settings.autoreset_mode.value,
        **{name: getattr(settings, name) for name in ("done_signal", "pad", "agent_id")},
    }


def mismatch(
    failures: Mapping[int, str], spec: CopySpec, set_here: Mapping[str, set[int]]
) -> VecEnvValueError:
    """The error for games that did not replay. `set_here` is as for `warn_of_edits`."""
    first, count = min(failures), len(failures)
    cure = _cure(spec)
    if names := [name for name, copies in set_here.items() if first in copies]:
        cure = (
            f"load into a new vector env, since set_attr had already changed {names} in this one. "
            f"If that fails too, {cure}"
        )
    return VecEnvValueError(
        f"The game of copy {first}{f', like those of {count - 1} more,' * (count > 1)} does not "
        "replay, so it depends on more than its seed, options and actions. To end such games as a "
        f'time limit would, load again with on_mismatch="truncate". To resume them, {cure}. In '
        f"copy {first}: {failures[first]}."
    )


def warn_of_edits(saved: Edits, set_here: Mapping[str, set[int]]) -> None:
    """Name the edits that a load neither repeats nor undoes. `set_here` has the copies of each."""
    if calls := [name for name, copies in saved.calls.items() if copies]:
        notify(
            f"The saved run used call() for {calls}, which is not repeated. If that changed the "
            "envs, call it again, or use set_attr."
        )
    if names := [x for x, own in set_here.items() if own.difference(saved.attributes.get(x, ()))]:
        notify(
            f"set_attr has changed {names} in copies where the saved run had not, and a load does "
            "not undo that. To go on as that run did, load into a new vector env."
        )


def warn_of_counters(
    saved: Sequence[Mapping[str, Any]], found: Mapping[int, Mapping[str, Any]], spec: CopySpec
) -> None:
    """Name ints in a copy's env that may make later steps differ, though the rows are equal."""
    for copy, now in found.items():
        before = saved[copy]
        if names := [name for name in before if now.get(name, before[name]) != before[name]]:
            changes = ", ".join(f"{name} was {before[name]} and is {now[name]}" for name in names)
            notify(
                f"Copy {copy} replayed to the same rows, but its {changes}. If its games depend on "
                f"that, they will differ from those of the saved run: {_cure(spec)}."
            )
            return


def _cure(spec: CopySpec) -> str:
    if spec.batched:
        return "make each reset of the BatchedEnv set all that its copies' games depend on"
    return "give the env, outside any wrappers, get_state() and set_state(state)"

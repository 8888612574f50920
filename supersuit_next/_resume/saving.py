"""What tells one vector env's saved state from another's, and what is said as one is loaded."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._core.layout import CopySpec, Layout
from supersuit_next._core.options import Settings
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State
from supersuit_next._resume.edit_log import EditLog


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


def mismatch(failures: Mapping[int, str], spec: CopySpec) -> VecEnvValueError:
    """The error for games that did not replay."""
    first, count = min(failures), len(failures)
    cure = "give the env, outside any wrappers, get_state() and set_state(state)"
    if spec.batched:
        cure = "make each reset of the BatchedEnv set all that its copies' games depend on"
    return VecEnvValueError(
        f"The game of copy {first}{f', like those of {count - 1} more,' * (count > 1)} does not "
        "replay, so it depends on more than its seed, options and actions. To end such games as a "
        f'time limit would, load again with on_mismatch="truncate". To resume them, {cure}. In '
        f"copy {first}: {failures[first]}."
    )


def require_no_other_edits(here: EditLog, saved: Mapping[int, Sequence[State]]) -> None:
    """Raise unless the saved edits replace all those of an env that cannot be built again."""
    for copy in here.edited:
        replaced = {edit["name"] for edit in saved.get(copy, ()) if edit["kwargs"] is None}
        for edit in here.of(copy):
            if edit.kwargs is not None or edit.name not in replaced:
                raise VecEnvValueError(
                    f"The env has been changed through {edit.name!r}, and a load cannot undo that "
                    "in an instance that you gave. Load into a new vector env, or make this one "
                    "from a factory. Nothing was changed."
                )


def from_version_1(state: State, sticky: Sequence[bool]) -> State:
    """An engine's state of version 1, which recorded no calls, in the present form.

    `sticky` says which copies have `sticky_actions_v0`, whose agents then always stuck together.
    """

    def edit(name: str, value: Any) -> State:
        return {"name": name, "args": (value,), "kwargs": None, "after_reset": True, "times": 1}

    supervisor = state["supervisor"]
    edits: dict[int, list[State]] = defaultdict(list)
    together = {c: [edit("agents_stick_apart", False)] for c, has in enumerate(sticky) if has}
    for copy, own in together.items():
        edits[copy] += own
    for name, values in supervisor["edits"]["attributes"].items():
        for copy, value in values.items():
            edits[copy].append(edit(name, value))
    journal = supervisor["journal"]
    before, events = {}, {}
    for copy, base in journal["bases"].items():
        before[copy], events[copy] = edits.get(copy, []), [{"step": 0, "state": base}]
    for copy, inside in journal["inside"].items():
        earlier = [edit(name, value) for step, name, value in inside if step < 0]
        before[copy] = together.get(copy, []) + earlier
        later = [{"step": step, **edit(name, value)} for step, name, value in inside if step >= 0]
        events[copy] = events.get(copy, []) + later
    journal = {**journal, "edits_before": before, "events": events}
    # It did not say which of an env's ints had changed, so any of them may be a constant.
    return {
        **state,
        "supervisor": {**supervisor, "edits": dict(edits), "journal": journal},
        "carry_over": [{"values": own, "unchanged": list(own)} for own in state["counters"]],
    }

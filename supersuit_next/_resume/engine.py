"""Saving and loading the games of one engine, without its views or wrappers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from supersuit_next._core.batch import Batch
from supersuit_next._core.errors import VecEnvStateError, VecEnvValueError
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._core.states import State, damaged, require_like
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._engine.scheduler import PendingStep
from supersuit_next._resume.journal import load_edits, save_edits
from supersuit_next._resume.replay import GameRecorder
from supersuit_next._shard.commands import GetCarryOver, GetState, SetCarryOver


class ResumableEngine(Engine):
    """The engine of every vector env. With `resumable=True`, it records and saves its games."""

    def identity(self) -> State:
        """All that changes the rows, in a form that no release of NumPy or Gymnasium rewords."""
        layout, settings = self.layout, self.settings
        if not settings.resumable:
            how = "make_vec or sb3.make_vec, and " * settings.old_names
            raise VecEnvStateError(
                "This vector env does not record its games, so it can neither save nor load a "
                f"state. Make it with {how}resumable=True."
            )
        return {
            "the env": self.spec.name,
            **({"turn-based games": True} if self.spec.turn_based else {}),
            "num_copies": layout.num_copies,
            "the agents": [[*map(str, team.agents)] for team in layout.teams],
            "the observations": [_described(team.observation) for team in layout.teams],
            "the actions": [_described(team.action) for team in layout.teams],
            "the global state": _described(layout.state),
            "autoreset_mode": settings.autoreset_mode.value,
            "done_signal": settings.done_signal,
            **({"finish": settings.finish} if layout.together else {}),
            **({"team_reward": [[*map(str, x)] for x in layout.sharing]} if layout.sharing else {}),
            "pad": settings.pad,
            "agent_id": settings.agent_id,
        }

    def save(self) -> State:
        self.require("save the state", phases.SAVE)
        supervisor, journal = self._supervisor, self._recorder.journal
        supervisor.edits.require_complete("save the state")
        carry_over = self.ask("save the state", GetCarryOver, self._everyone)
        playing = [copy for copy in self._everyone if journal.starts[copy]]
        states = zip(playing, self.ask("save the state", GetState, playing), strict=True)
        journal.note_states({copy: state for copy, state in states if state is not None})
        return {
            "episodes": self.episodes.save(),
            "autoreset_options": self.episodes.listed_options(),
            "rows": self._buffers.save(),
            "batcher": self.batcher.save(),
            "last_masks": self._save_last_masks(),
            "journal": journal.save(),
            "edits": save_edits({c: supervisor.edits.of(c) for c in supervisor.edits.edited}),
            "carry_over": list(carry_over),
            "restarts": {
                "rebuilt": supervisor.rebuilt,
                "unreported": supervisor.unreported,
                "times_lost": supervisor.times_lost,
            },
        }

    def check(self, state: State) -> None:
        """Raise unless `load` could take this state. Nothing is changed."""
        self.require("load a state", phases.RESET)
        require_like({"rows": self._buffers.save(), "batcher": self.batcher.save()}, state)
        self._recorder.journal.check(state["journal"])
        options, count = state["autoreset_options"], len(self._everyone)
        per_copy = [*state["episodes"].values(), state["carry_over"]]
        if any(len(each) != count for each in (*per_copy, options or self._everyone)):
            raise damaged("a list does not have an entry for each copy")
        if options is None and self.episodes.listed_options() is not None:
            raise VecEnvValueError(
                "The state was saved with a function for autoreset_options, which it cannot hold. "
                "Give this vector env that function first. Nothing was changed."
            )
        if not self.can_rebuild:
            self._require_no_other_edits(state["edits"])

    def load(self, state: State, *, truncate: bool) -> list[Batch]:
        supervisor, restarts = self._supervisor, state["restarts"]
        self.calls += 1
        self.finish_steps()
        self.phase = phases.UNSETTLED
        if state["autoreset_options"] is not None:
            self.episodes.set_autoreset_options(state["autoreset_options"])
            self._configure()
        self.episodes.load(state["episodes"])
        self._buffers.load(state["rows"])
        if self.can_rebuild:  # an edit cannot be undone, so a copy that has had one gets a new env
            supervisor.workers.lost.update(supervisor.edits.edited)
        supervisor.edits.load(load_edits(state["edits"]))
        self._recorder.journal.load(state["journal"])

        replay = self._recorder.replay_loaded(list(self._everyone))
        supervisor.rebuilt, supervisor.unreported = restarts["rebuilt"], restarts["unreported"]
        supervisor.times_lost = restarts["times_lost"]
        supervisor.mark_rebuilt(replay.failures, reported=True)
        if replay.failures and not truncate:
            raise self._mismatch(replay.failures)
        saved = state["carry_over"]
        supervisor.run(self._everyone, lambda own: SetCarryOver(own, [saved[c] for c in own]))

        step = PendingStep(0, self._everyone, replies=replay.last_replies(self.layout))
        batches = self.batcher.collect([step], None, self.action_masks, stepped=False)
        self.batcher.load(state["batcher"])
        self.phase = phases.READY
        for team, masks in state["last_masks"].items():
            self.action_masks(team, ())  # which turns them on
            self._scheduler.masks[team].load(masks)
        return batches

    @contextmanager
    def loading(self) -> Iterator[None]:
        """For a load of the engine and all around it. If it fails halfway, a reset is needed."""
        calls = self.calls
        try:
            yield
        except BaseException:
            if self.calls != calls and self.phase in phases.OPEN:
                self.phase = phases.UNSETTLED
            raise

    def _save_last_masks(self) -> dict[int, Any]:
        """By team: the masks of the copies with a truncated row, which a load cannot ask for."""
        saved = {}
        for team, masks in self._scheduler.masks.items():
            truncated = self._buffers.teams[team].truncated.reshape(len(self._everyone), -1)
            if copies := np.flatnonzero(truncated.any(axis=1)).tolist():
                saved[team] = masks.save(copies)
        return saved

    def _start_recording(self) -> GameRecorder:
        batched = self.spec.batched
        return GameRecorder(self._supervisor, self._buffers, self.episodes, share_an_env=batched)

    @property
    def _recorder(self) -> GameRecorder:
        assert isinstance(self._supervisor.record, GameRecorder)
        return self._supervisor.record

    def _require_no_other_edits(self, saved: Mapping[int, Sequence[Any]]) -> None:
        """Raise unless the saved edits replace all those of an env that cannot be built again."""
        here = self._supervisor.edits
        for copy in here.edited:
            replaced = {edit["name"] for edit in saved.get(copy, ()) if edit["kwargs"] is None}
            for edit in here.of(copy):
                if edit.kwargs is not None or edit.name not in replaced:
                    raise VecEnvValueError(
                        f"The env has been changed through {edit.name!r}, and a load cannot undo "
                        "that in an instance that you gave. Load into a new vector env, or make "
                        "this one from a factory. Nothing was changed."
                    )

    def _mismatch(self, failures: Mapping[int, str]) -> VecEnvValueError:
        """The error for games that did not replay."""
        first, count = min(failures), len(failures)
        cure = "give the env, outside any wrappers, get_state() and set_state(state)"
        if self.spec.batched:
            cure = "make each reset of the BatchedEnv set all that its copies' games depend on"
        return VecEnvValueError(
            f"The game of copy {first}{f', like those of {count - 1} more,' * (count > 1)} does "
            "not replay, so it depends on more than its seed, options and actions. To end such "
            'games as a time limit would, load again with on_mismatch="truncate". To resume them, '
            f"{cure}. In copy {first}: {failures[first]}."
        )


def _described(tree: SpaceTree | None) -> str:
    return "; ".join(f"{x.label}{x.shape} {x.dtype}" for x in tree.leaves) if tree else "none"

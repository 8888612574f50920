"""A training job that may be killed at any time, and goes on from its checkpoint."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TypeVar

from stable_baselines3.common import logger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.type_aliases import MaybeCallback

from supersuit_next._core.arguments import choose, count
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, read_path, remove_drafts
from supersuit_next._core.states import State
from supersuit_next._resume.state_dict import SavedStack
from supersuit_next.sb3 import _checkpoint_file
from supersuit_next.sb3._callback_state import CallbackState, saved_seed
from supersuit_next.sb3._checkpoints import Training
from supersuit_next.sb3._hook import as_callback
from supersuit_next.sb3._opponents import Opponents

Model = TypeVar("Model", bound=BaseAlgorithm)


def learn(
    model: Model,
    total_timesteps: int,
    *,
    checkpoint: FilePath,
    save_every: int = 100_000,
    callback: MaybeCallback = None,
    on_mismatch: Literal["raise", "truncate"] = "raise",
    **arguments: Any,
) -> Model:
    """Train up to a total, going on from the checkpoint if there is one, and return the model.

    However often the script is killed and run again, the model ends with the weights that
    `model.learn(total_timesteps, callback)` gives. A finished job is only loaded. With a larger
    total it trains on, and its schedules then run over the new total.

    Each run begins as the first did: the callbacks' `_on_training_start` sees the new model. The
    checkpoint is loaded after that, with what the callbacks remembered, and any copies of the model
    that they made opponents of. If a callback stops the training, nothing more is saved, so
    another run goes on from the last save.

    Args:
        model: As for `save_checkpoint`, and made in the same way in each run.
        total_timesteps: For the whole job, and not for this run of it.
        checkpoint: The file to load and to save. Each job needs one of its own, so a file that was
            saved with another `seed` is refused.
        save_every: Timesteps between saves, each of which waits for the next update to end. The
            job also saves as it begins and as it ends.
        callback: As for `model.learn`.
        on_mismatch: As for `load_state_dict`.
        **arguments: For `model.learn`, such as `tb_log_name` or `progress_bar`.
    """
    if "reset_num_timesteps" in arguments:
        raise VecEnvTypeError(
            "sb3.learn counts timesteps from the start of the job, in every run of it. Leave out "
            "reset_num_timesteps, and give the total."
        )
    total = count("total_timesteps", _whole(total_timesteps), least=1)
    every = count("save_every", _whole(save_every), least=1)
    choose("on_mismatch", on_mismatch, ("raise", "truncate"))
    path = read_path("checkpoint", checkpoint)
    with ExitStack() as until_loaded:
        job = _Job(model, path, total, every, as_callback(callback))
        remove_drafts(path)
        if path.exists():
            job.prepare_to_resume(until_loaded, on_mismatch)
        model.learn(total, callback=job, **arguments)
    return model


class _Job(CallbackList):
    """Runs the user's callback, and saves and loads at the points that lie between two updates."""

    def __init__(
        self, model: BaseAlgorithm, path: Path, total: int, every: int, callback: BaseCallback
    ) -> None:
        super().__init__([callback])
        self.model, self._training = model, Training(model)
        self._path, self._total, self._every = path, total, every
        self._found: tuple[State, _checkpoint_file.CheckpointFile, str, ExitStack] | None = None
        self._saved_at: int | None = None  # the timesteps of the checkpoint in the file
        self._was_stopped = False

    def prepare_to_resume(self, until_loaded: ExitStack, on_mismatch: str) -> None:
        """Check the file, and log where it did. `until_loaded` undoes what only the start needs."""
        file = until_loaded.enter_context(_checkpoint_file.reading(self._path))
        state, model = self._training.read(file), self.model
        if state["job"]:
            self._require_same_seed(state["job"])
        if self._is_next_stage(state):
            until_loaded.close()
            self._save_stage(state["job"])
            file = until_loaded.enter_context(_checkpoint_file.reading(self._path))
            state = self._training.read(file)
        # The env loads last, when the callbacks have changed already. So it checks now.
        SavedStack(self._training.adapter.vector_env).unpacked(state["env"])
        self._found = state, file, on_mismatch, until_loaded
        run = state["job"] and state["job"]["run"]
        if run and _logs_to_a_run(model):
            # Left alone, SB3 would make a new run, or take the latest, which may be another job's.
            folder = Path(str(model.tensorboard_log), run)
            formats = ["stdout", "tensorboard"] if model.verbose else ["tensorboard"]
            model.set_logger(logger.configure(str(folder), formats))
            until_loaded.callback(setattr, model, "_custom_logger", False)

    def _require_same_seed(self, job: State) -> None:
        """A loop over seeds with one file would else give the first seed's model for them all."""
        saved, here = saved_seed(job["callbacks"]), self.model.seed
        if saved is not None and here is not None and saved != here:
            raise VecEnvValueError(
                f"{self._path} is the checkpoint of a job with seed={saved}, but this model has "
                f"seed={here}. Give each job a file of its own, or use seed={saved} to go on with "
                "that one."
            )

    def _is_next_stage(self, state: State) -> bool:
        """Whether this very model has ended the saved job, and is now to train further."""
        job, saved, here = state["job"], state["progress"][0], vars(self.model)
        # Another job of the same length leaves the same timesteps, but the updates add up.
        is_there = all(here[name] == saved[name] for name in ("num_timesteps", "_n_updates"))
        has_ended = job is not None and job["total"] <= saved["num_timesteps"]
        return bool(is_there and has_ended and job["total"] < self._total)

    def _save_stage(self, ended: State) -> None:
        """Save what the script has changed since the last stage, which a load would else undo."""
        if vars(self.model)["_last_obs"] is None:
            raise VecEnvValueError(
                f"The model has been given a new env since it ended the job in {self._path}, but "
                "going on would bring back the old games and opponents. Give this stage a file of "
                "its own. Or, to train that job further, make the model as its first run did."
            )
        job = {
            "total": self._total,
            "callbacks": CallbackState(self.model, []).updated(ended["callbacks"]),
            "opponents": Opponents(self.model, self._training.adapter.vector_env).save(),
        }
        self._training.save(self._path, ended | job)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._callback_state = CallbackState(self.model, self.callbacks)
        self._opponents = Opponents(self.model, self._training.adapter.vector_env)
        if self._found is None:
            return
        (state, file, on_mismatch, until_loaded), self._found = self._found, None
        with until_loaded:
            if state["job"]:  # first, since the env loads only once it has its opponents
                self._callback_state.load(state["job"]["callbacks"])
                self._opponents.load(state["job"]["opponents"])
            self._training.load(state, file, on_mismatch)
        vars(self.model)["_total_timesteps"] = self._total
        self._saved_at = self.model.num_timesteps

    def _on_rollout_start(self) -> None:
        steps, every = self.model.num_timesteps, self._every
        is_due = self._saved_at is None or steps // every > self._saved_at // every
        # A rollout that is all padding is collected again, even past the total.
        if is_due and steps < self._total:
            self._save()
        super()._on_rollout_start()

    def _on_step(self) -> bool:
        self._was_stopped = not super()._on_step()
        return not self._was_stopped

    def _on_training_end(self) -> None:
        # A stop comes in the middle of a rollout, from where no run could go on exactly.
        if not self._was_stopped and self._saved_at != self.model.num_timesteps:
            self._save()
        super()._on_training_end()

    def _save(self) -> None:
        model, run = self.model, None
        if _logs_to_a_run(model):
            run = os.path.relpath(str(model.logger.dir), model.tensorboard_log)
        if not self._callback_state.has_set_state:
            self._opponents.require_savable()
        job = {
            "total": self._total,
            "run": run,
            "callbacks": self._callback_state.save(),
            "opponents": self._opponents.save(),
        }
        self._training.save(self._path, job)
        self._saved_at = model.num_timesteps


def _logs_to_a_run(model: BaseAlgorithm) -> bool:
    """Whether SB3 chooses the model's folder for TensorBoard, such as `PPO_1`."""
    return model.tensorboard_log is not None and not vars(model)["_custom_logger"]


def _whole(number: Any) -> Any:
    """A count may be written as 1e6, which SB3 takes too."""
    return int(number) if isinstance(number, float) and number.is_integer() else number

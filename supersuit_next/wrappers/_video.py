"""Videos of one copy or a grid of copies, cut where games begin and end."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from gymnasium.vector import AutoresetMode

from supersuit_next._core.arguments import brief, choose, count, positive
from supersuit_next._core.batch import Change, StepResult
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.files import FilePath, explained, read_path
from supersuit_next._core.infos import InfoBatch
from supersuit_next._core.states import State
from supersuit_next._policies.frozen.layers import no_preprocessing
from supersuit_next._vector.copies import Copies
from supersuit_next._vector.selection import chosen_copies
from supersuit_next.wrappers._base import AnyVectorEnv, MultiAgentVecWrapper
from supersuit_next.wrappers._video_io import FORMATS, Clip, Frame, require_encoder, write_video


@no_preprocessing
class RecordVideo(MultiAgentVecWrapper):
    """Records whole games, with a tile per copy. It needs the `video` extra.

    Video `n` shows game `n` of each chosen copy, counted from 0, from its reset to its end. A game
    that ends early keeps its last frame. The file is written once all have ended, or by `flush` or
    `close`. Copies are rendered only while they are recorded. A `state_dict` holds the games'
    numbers and no frames, so a video that is under way is not taken up by the run that loads it.

    Frames wait in the temporary directory, compressed. A GIF is held in memory while it is encoded,
    and plays at 50 frames per second at most.

    Args:
        env: A vector env whose `render_mode` is `"rgb_array"`.
        video_folder: The folder for files named `{name_prefix}-episode-{n}.{video_format}`. A path
            that ends in `.mp4` or `.gif` instead names the one file to record: the first video.
        copies: The index of the copy to show, several, or None for all.
        episode_trigger: Whether to record game `n`. By default, as in Gymnasium, 0, 1, 8, 27 and so
            on up to 1000, and then every thousandth.
        video_length: The most frames in a video, or 0 for no limit.
        name_prefix: The start of the files' names.
        fps: Frames per second. By default, the env's `render_fps`.
        video_format: `"mp4"` (the default) or `"gif"`.
        scale: What to multiply the width and height of each tile by.

    Attributes:
        paths: The files written so far.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        video_folder: FilePath,
        *,
        copies: Copies = None,
        episode_trigger: Callable[[int], bool] | None = None,
        video_length: int = 0,
        name_prefix: str = "rl-video",
        fps: float | None = None,
        video_format: Literal["mp4", "gif"] | None = None,
        scale: float = 1.0,
    ) -> None:
        super().__init__(env)
        if env.render_mode != "rgb_array":
            raise VecEnvValueError(
                f'A video needs render_mode "rgb_array", but the env has {env.render_mode!r}. '
                'Build it with render_mode="rgb_array": for a factory, in env_kwargs.'
            )
        if not (episode_trigger is None or callable(episode_trigger)):
            raise VecEnvTypeError(
                f"Expected episode_trigger to be a function of a game's number, got "
                f"{brief(episode_trigger)}."
            )
        self._trigger = episode_trigger or _default_trigger
        self._limit = count("video_length", video_length, least=0)
        self._fps = positive("fps", self.metadata.get("render_fps") or 30 if fps is None else fps)
        self._scale = positive("scale", scale)
        self._prefix = name_prefix
        # The number of the next game of each chosen copy, in the order of the tiles.
        self._next = dict.fromkeys(chosen_copies(copies, self._base.num_copies), 0)
        if not self._next:
            raise VecEnvValueError("Expected copies to name at least one copy, or be None for all.")

        target = read_path("video_folder", video_folder)
        suffix = target.suffix.lower().removeprefix(".")
        self._file = target if suffix in FORMATS else None
        self._folder = target.parent if self._file else target
        formats = (suffix,) if self._file else FORMATS
        self._format: str = choose("video_format", video_format or formats[0], formats)
        require_encoder(self._format)
        with explained(f"make the folder {self._folder}"):
            self._folder.mkdir(parents=True, exist_ok=True)

        self.paths: list[Path] = []
        self._spool = tempfile.TemporaryDirectory(prefix="supersuit_next-video-")
        self._token = object()  # tells this recorder from another on the same env
        self._asked = 0  # how many numbers the trigger has been asked about
        self._videos: dict[int, dict[int, Clip]] = {}  # not yet written: by number, then by copy
        self._rolling: dict[int, Clip] = {}  # by copy: the clips whose games are under way
        self._fresh: set[int] = set()  # the copies that have not stepped since their reset

    def flush(self) -> None:
        """Write the videos that are under way, as far as they have got, and record no more of them.

        Every copy's next game then has the same number.
        """
        self._take_back(set(self._fresh))
        self._rolling.clear()
        self._next = dict.fromkeys(self._next, max(self._next.values()))
        self._write_finished()

    def close(self, **kwargs: Any) -> None:
        """Write the videos that are under way, and close the env even if that fails."""
        try:
            self.flush()
        finally:
            self._videos.clear()
            self._spool.cleanup()
            super().close(**kwargs)

    def _check_send(self) -> None:
        raise VecEnvTypeError(
            "RecordVideo follows only steps of every copy. Use step(), not send()."
        )

    def _settings(self) -> State:
        return {"copies": [*self._next]}

    def _save_attributes(self) -> State:
        written = [*map(str, self.paths)]
        return {"next": self._next, "asked": self._asked, "fresh": self._fresh, "written": written}

    def _load_attributes(self, saved: State) -> None:
        self.flush()  # the videos of the games that the load has ended
        self._next, self._asked, self._fresh = saved["next"], saved["asked"], saved["fresh"]
        self.paths = [*map(Path, saved["written"])]

    def _after_reset(self, observations: Any, infos: InfoBatch, change: Change) -> Any:
        if change.team != self._handle.form.teams[0].name:  # every team has the same games
            return observations
        began = self._chosen(change.began)
        self._take_back(self._fresh.intersection(began))
        self._begin(began)
        self._capture(began)
        self._film_endings()
        self._write_finished()
        return observations

    def _after_step(self, result: StepResult, change: Change) -> StepResult:
        if change.team != self._handle.form.teams[0].name:
            return result
        self._fresh.clear()
        for copy in self._chosen(change.lost):  # its new env would show another game
            self._rolling.pop(copy, None)
        ended = self._chosen(change.ended)
        if self._base.autoreset_mode is AutoresetMode.SAME_STEP:
            for copy in ended:
                if (clip := self._rolling.get(copy)) and not self._is_full(clip):
                    clip.add(_as_rgb(copy, self._handle.last_frame(copy)), self._scale)
            ended = []  # each of them also begins a game, which ends its clip
        self._begin(self._chosen(change.began))
        self._capture(list(self._rolling))
        for copy in ended:
            self._rolling.pop(copy, None)
        self._film_endings()
        self._write_finished()
        return result

    def _film_endings(self) -> None:
        """In SAME_STEP a copy is reset before its step returns, so ask ahead for its last frame."""
        same_step = self._base.autoreset_mode is AutoresetMode.SAME_STEP
        self._handle.film(self._token, frozenset(self._rolling if same_step else ()))

    def _is_full(self, clip: Clip) -> bool:
        return 0 < self._limit <= len(clip)

    def _chosen(self, flags: Any) -> list[int]:
        return [copy for copy in np.flatnonzero(flags).tolist() if copy in self._next]

    def _begin(self, copies: list[int]) -> None:
        for copy in copies:
            number = self._next[copy]
            self._next[copy] += 1
            self._fresh.add(copy)
            self._rolling.pop(copy, None)
            if number >= self._asked:
                self._asked = number + 1
                if not (self._file and (self.paths or self._videos)) and self._trigger(number):
                    self._videos[number] = {}
            if number in self._videos:
                self._videos[number][copy] = self._rolling[copy] = Clip(self._spool.name)

    def _take_back(self, copies: set[int]) -> None:
        """Forget games that never had a step, so that a second `reset` makes no one-frame video."""
        self._fresh -= copies
        for copy in copies:
            self._next[copy] -= 1
            if self._rolling.pop(copy, None) is not None:
                self._videos[self._next[copy]].pop(copy).discard()

    def _capture(self, copies: list[int]) -> None:
        full = [copy for copy, clip in self._rolling.items() if self._is_full(clip)]
        for copy in set(full) - self._fresh:
            del self._rolling[copy]
        copies = [copy for copy in copies if copy in self._rolling]
        frames = self._handle.frames(copies) if copies else ()
        for copy, frame in zip(copies, frames, strict=True):
            self._rolling[copy].add(_as_rgb(copy, frame), self._scale)

    def _write_finished(self) -> None:
        for number, clips in list(self._videos.items()):
            if min(self._next.values()) <= number or any(
                self._rolling.get(copy) is clip for copy, clip in clips.items()
            ):
                continue
            del self._videos[number]
            path = self._file or self._folder / f"{self._prefix}-episode-{number}.{self._format}"
            try:
                if any(clips.values()):
                    write_video(path, [clips[c] for c in self._next if c in clips], self._fps)
                    self.paths.append(path)
            finally:
                for clip in clips.values():
                    clip.discard()


def _as_rgb(copy: int, frame: Any) -> Frame:
    if not (
        isinstance(frame, np.ndarray)
        and frame.dtype == np.uint8
        and frame.ndim == 3
        and frame.shape[2] in (3, 4)
        and frame.size
    ):
        raise VecEnvValueError(
            f"Copy {copy}: expected render() to give a uint8 array of height x width x 3, got "
            f"{brief(frame)}."
        )
    return frame[:, :, :3]


def _default_trigger(game: int) -> bool:
    """Gymnasium's schedule: cubes, then every thousandth. Its own function needs MoviePy."""
    return game % 1000 == 0 if game >= 1000 else round(game ** (1 / 3)) ** 3 == game

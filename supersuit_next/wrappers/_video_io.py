"""From frames to a file: a clip per game, a grid of clips, and the encoders."""

import math
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.errors import import_extra
from supersuit_next._core.files import explained, replacing

Frame: TypeAlias = NDArray[np.uint8]  # height x width x 3

FORMATS = ("mp4", "gif")
_GAP = 2  # pixels between tiles
_GREY = 128  # shows against both light and dark games


class Clip:
    """The frames of one game.

    They wait on disk, because the other games of the same video may end much later.
    """

    def __init__(self, folder: str) -> None:
        with (
            explained("keep frames"),
            tempfile.NamedTemporaryFile(dir=folder, delete=False) as file,
        ):
            self._path = Path(file.name)
        self.shapes: list[tuple[int, ...]] = []  # of each frame
        self._sizes: list[int] = []  # its bytes on disk

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Frame]:
        with self._path.open("rb") as file:
            for size, shape in zip(self._sizes, self.shapes, strict=True):
                yield np.frombuffer(zlib.decompress(file.read(size)), np.uint8).reshape(shape)

    def add(self, frame: Frame, scale: float) -> None:
        """Append a frame, resized."""
        if scale != 1:
            image = _pillow().fromarray(frame)
            frame = np.asarray(image.resize([max(1, round(side * scale)) for side in image.size]))
        packed = zlib.compress(frame.tobytes(), 1)
        with explained("keep frames"), self._path.open("ab") as file:
            file.write(packed)
        self.shapes.append(frame.shape)
        self._sizes.append(len(packed))

    def discard(self) -> None:
        """Free the disk space."""
        self._path.unlink(missing_ok=True)


def require_encoder(video_format: str) -> None:
    """Raise now if the extra is missing, and not once a game has been played."""
    _pillow()
    if video_format == "mp4":
        import_extra("imageio_ffmpeg", "video")


def write_video(path: Path, clips: Sequence[Clip], fps: float) -> None:
    """Write the clips side by side, in the format that the path's suffix names."""
    frames = _grid(clips)
    with replacing(path) as draft:
        if path.suffix.lower() == ".gif":
            images = map(_pillow().fromarray, frames)
            # Viewers slow down any frame that is shorter than 20 ms.
            duration = max(20, round(100 / fps) * 10)
            next(images).save(draft, save_all=True, append_images=images, duration=duration, loop=0)
        else:
            _write_mp4(draft, frames, fps)


def _write_mp4(path: Path, frames: Iterator[Frame], fps: float) -> None:
    """Run ffmpeg ourselves, because imageio-ffmpeg's writer ignores its exit code."""
    program, first = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe(), next(frames)
    options = (
        f"-y -v error -xerror -f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} "
        f"-r {fps} -i - -vcodec libx264 -pix_fmt yuv420p -crf 25 "
        "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 needs even sides
    )
    with tempfile.TemporaryFile() as log:  # a pipe could fill, and stall both sides
        ffmpeg = Popen([program, *options.split(), path], stdin=PIPE, stdout=log, stderr=log)
        with suppress(BrokenPipeError), ffmpeg:  # if it has quit, its log says why
            assert ffmpeg.stdin is not None
            ffmpeg.stdin.writelines(frame.tobytes() for frame in chain([first], frames))
        if ffmpeg.wait():
            log.seek(0)
            words = log.read()[-2000:].decode(errors="replace").strip()
            raise OSError(f"ffmpeg failed with exit code {ffmpeg.returncode}. {words}")


def _grid(clips: Sequence[Clip]) -> Iterator[Frame]:
    """Frames that show all the clips, row by row. One that has ended keeps its last frame."""
    height, width, _ = np.max([shape for clip in clips for shape in clip.shapes], axis=0)
    rows = math.isqrt(len(clips))
    columns, down, across = math.ceil(len(clips) / rows), height + _GAP, width + _GAP
    canvas = np.full((rows * down - _GAP, columns * across - _GAP, 3), _GREY, np.uint8)
    playing = [iter(clip) for clip in clips]
    for _ in range(max(map(len, clips))):
        for index, frames in enumerate(playing):
            frame = next(frames, None)
            if frame is not None:
                tile = canvas[index // columns * down :, index % columns * across :]
                tile[:height, :width] = _GREY
                tile[: frame.shape[0], : frame.shape[1]] = frame
        yield canvas.copy()


def _pillow() -> Any:
    return import_extra("PIL.Image", "video")

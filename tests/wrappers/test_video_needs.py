"""Recording needs the `video` extra and nothing more."""

import sys
from functools import partial

import supersuit_next as sn
from supersuit_next.wrappers._video import _default_trigger
from tests.toys import Toy


def test_the_default_schedule_is_gymnasiums():
    from gymnasium.utils.save_video import capped_cubic_video_schedule

    games = range(3001)
    assert list(map(_default_trigger, games)) == list(map(capped_cubic_video_schedule, games))


def test_recording_works_without_moviepy(tmp_path, monkeypatch):
    for name in ("moviepy", "gymnasium.utils.save_video"):
        monkeypatch.setitem(sys.modules, name, None)
    plain = sn.make_vec(partial(Toy, 1, 2, render_mode="rgb_array"))
    with sn.wrappers.RecordVideo(plain, tmp_path / "game.gif") as envs:
        envs.reset(seed=0)
        envs.step([0])
        envs.step([0])
    assert (tmp_path / "game.gif").read_bytes().startswith(b"GIF")

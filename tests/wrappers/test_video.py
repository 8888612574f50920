"""Each tile of a video is one whole game of one copy."""

import shutil
import sys
from functools import partial

import imageio_ffmpeg
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import BaseParallelWrapper
from PIL import Image, ImageSequence

import supersuit_next as sn
from supersuit_next.wrappers import RecordVideo
from tests.reference import MODES
from tests.toys import Toy
from tests.wrappers.loops import RAGGED, play

VISIBLE = partial(RAGGED, render_mode="rgb_array")
STEADY = partial(Toy, 2, 4, render_mode="rgb_array")


def read_gif(path):
    with Image.open(path) as image:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(image)])


def steps_shown(path):
    """A toy's red is 20 times its step."""
    return (read_gif(path)[:, 0, 0, 0] // 20).tolist()


def advance(envs, steps):
    for _ in range(steps):
        envs.step(np.zeros(envs.num_envs, int))


class KeepsLastFrame(BaseParallelWrapper):
    def step(self, actions):
        result = super().step(actions)
        self.last_frame = self.render()
        return result


@pytest.mark.parametrize("mode", MODES)
def test_tiles_equal_each_copys_own_frames(mode, tmp_path):
    base = sn.make_vec(lambda: KeepsLastFrame(VISIBLE()), 4, autoreset_mode=mode)
    chosen = [3, 0, 2]
    games = {copy: [] for copy in chosen}
    options = {"copies": chosen, "episode_trigger": lambda n: n % 2 == 0, "video_format": "gif"}
    with RecordVideo(base, tmp_path, **options) as envs:
        for call in play(envs, VISIBLE, 50):
            for copy, frame in zip(chosen, base.call("render", copies=chosen), strict=True):
                if mode == "SameStep" and call.stepped and call.ended[copy]:
                    games[copy][-1]["frames"].append(base.get_attr("last_frame", copy)[0])
                if call.began[copy]:
                    if games[copy] and not call.stepped and not games[copy][-1]["stepped"]:
                        games[copy].pop()
                    elif games[copy]:
                        games[copy][-1]["stepped"] = True
                    games[copy].append({"frames": [frame], "stepped": False})
                elif call.acted.reshape(4, 3)[copy].any():
                    games[copy][-1]["frames"].append(frame)
                    games[copy][-1]["stepped"] = True
        written = list(envs.paths)
    assert [path.name for path in written[:3]] == [f"rl-video-episode-{n}.gif" for n in (0, 2, 4)]
    uneven = False
    for number, path in zip(range(0, 99, 2), written, strict=False):
        video, clips = read_gif(path), [games[copy][number]["frames"] for copy in chosen]
        assert video.shape == (max(map(len, clips)), 16, 3 * 16 + 2 * 2, 3)
        for tile, clip in enumerate(clips):
            held = clip + clip[-1:] * (len(video) - len(clip))
            np.testing.assert_array_equal(video[:, :, tile * 18 :][:, :, :16], held)
            uneven |= len(clip) < len(video)
    assert uneven


def first_legal(observations, action_masks):
    return action_masks.argmax(axis=1)


@pytest.mark.parametrize("game", ["mpe2", "a seat"])
def test_same_step_shows_the_same_whole_game_as_next_step(game, backend, tmp_path):
    def record(mode, **options):
        options |= {"autoreset_mode": mode, "env_kwargs": {"render_mode": "rgb_array"}}
        if game == "mpe2":
            base = sn.make_vec(partial(simple_spread_v4.parallel_env, max_cycles=4), 2, **options)
        else:
            base = sn.make_turn_based(tictactoe_v3.env, 2, **options).view("player_2", first_legal)
        inner = RecordVideo(base, tmp_path / f"{mode}-0.gif", copies=0, scale=0.1)
        with RecordVideo(inner, tmp_path / f"{mode}-1.gif", copies=1, scale=0.1) as envs:
            envs.reset(seed=0)
            while not envs.paths:
                envs.step(first_legal(None, envs.action_masks()) + (game == "mpe2"))
        return [read_gif(path) for path in inner.paths + envs.paths]

    videos = record("SameStep", **backend)
    assert [len(video) for video in videos] == [4, 4]  # a GIF merges mpe2's two equal first frames
    np.testing.assert_array_equal(videos, record("NextStep"))


def test_a_last_frame_that_cannot_be_rendered_is_an_error(tmp_path):
    class Blind(Toy):
        def render(self):
            assert self.agents, "nothing to show"
            return super().render()

    base = sn.make_vec(partial(Blind, 2, 2, render_mode="rgb_array"), autoreset_mode="SameStep")
    with RecordVideo(base, tmp_path / "a.gif") as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.EnvError, match="nothing to show"):
            advance(envs, 2)


def test_an_mp4_of_a_grid_with_odd_sides(backend, tmp_path):
    with RecordVideo(sn.make_vec(STEADY, 5, **backend), tmp_path / "a.mp4", scale=0.7) as envs:
        envs.reset(seed=0)
        advance(envs, 12)
    assert list(tmp_path.iterdir()) == envs.paths == [tmp_path / "a.mp4"]
    about, *frames = imageio_ffmpeg.read_frames(str(envs.paths[0]))
    assert (about["size"], about["fps"]) == ((38, 24), 10)
    reds = [np.frombuffer(frame, np.uint8).reshape(24, 38, 3)[18, 18, 0] for frame in frames]
    np.testing.assert_allclose(reds, [0, 20, 40, 60, 80], atol=15)


def test_resets_close_and_video_length_cut_videos(tmp_path):
    options = {"episode_trigger": lambda _: True, "video_format": "gif", "video_length": 4}
    with RecordVideo(sn.make_vec(STEADY), tmp_path, **options) as envs:
        envs.reset(seed=0)
        envs.reset(seed=0)  # a game with no step is no video
        advance(envs, 2)
        envs.reset()
        advance(envs, 6)
    assert [steps_shown(path) for path in envs.paths] == [[0, 1, 2], [0, 1, 2, 3], [0, 1]]
    assert envs.closed


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_only_recorded_games_of_chosen_copies_are_rendered(mode, tmp_path):
    class Counted(Toy):
        renders = 0

        def render(self):
            self.renders += 1
            return super().render()

    base = sn.make_vec(partial(Counted, 2, 4, render_mode="rgb_array"), 2, autoreset_mode=mode)
    envs = RecordVideo(base, tmp_path / "a.gif", copies=1, episode_trigger=lambda n: n > 0)
    envs.reset(seed=0)
    advance(envs, 30)
    assert envs.get_attr("renders") == (0, 5)
    assert steps_shown(tmp_path / "a.gif") == [0, 1, 2, 3, 4]
    envs.close()


def test_close_closes_the_env_even_if_the_video_cannot_be_written(tmp_path):
    envs = RecordVideo(sn.make_vec(STEADY), tmp_path / "folder" / "a.gif")
    envs.reset()
    advance(envs, 1)
    shutil.rmtree(tmp_path / "folder")
    (tmp_path / "folder").touch()
    with pytest.raises(sn.VecEnvError, match="Cannot write"):
        envs.close()
    assert envs.closed
    envs.close()


def test_refusals(tmp_path, monkeypatch):
    with pytest.raises(sn.VecEnvError, match="render_mode"):
        RecordVideo(sn.make_vec(Toy), tmp_path)
    base = sn.make_vec(STEADY)
    bad = {"copies": [], "fps": 0, "scale": -1, "video_format": "mp4", "episode_trigger": 3}
    for name, value in bad.items():
        with pytest.raises(sn.VecEnvError, match=f"Expected {name}"):
            RecordVideo(base, tmp_path / "a.gif", **{name: value})
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=r"\[video\]"):
        patch.setitem(sys.modules, "imageio_ffmpeg", None)
        RecordVideo(base, tmp_path)
    with RecordVideo(base, tmp_path) as envs:
        with pytest.raises(sn.VecEnvError, match=r"Use step\(\)"):
            envs.send([0, 0])
        monkeypatch.setattr(Toy, "render", lambda _: None)
        with pytest.raises(sn.VecEnvError, match=r"Copy 0.*uint8"):
            envs.reset()
    assert not list(tmp_path.iterdir())


def test_a_failed_encode_is_an_error_that_leaves_the_old_file(tmp_path):
    class Wide(Toy):
        def render(self):
            return np.zeros((2, 20_000, 3), np.uint8)  # more than H.264 takes

    path = tmp_path / "a.mp4"
    path.write_bytes(b"old")
    with RecordVideo(sn.make_vec(partial(Wide, render_mode="rgb_array")), path) as envs:
        envs.reset(seed=0)
        advance(envs, 1)
        with pytest.raises(sn.VecEnvError, match=r"(?s)a\.mp4.*ffmpeg.*libx264"):
            envs.flush()
    assert (path.read_bytes(), envs.paths, list(tmp_path.iterdir())) == (b"old", [], [path])


@pytest.mark.parametrize("reads", ["sys.stdin.buffer.read()", ""])
def test_ffmpeg_may_fail_early_or_late_and_at_length(reads, tmp_path, monkeypatch):
    ffmpeg, path = tmp_path / "ffmpeg", tmp_path / "a.mp4"
    ffmpeg.write_text(
        f"#!{sys.executable}\nimport sys\nopen(sys.argv[-1], 'w').write('half')\n"
        f"sys.stderr.write('noise' * 50_000)\n{reads}\nsys.exit('No space left')"
    )
    ffmpeg.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(ffmpeg))
    path.write_bytes(b"old")
    with RecordVideo(sn.make_vec(STEADY), path, scale=20) as envs:
        envs.reset(seed=0)
        advance(envs, 1)
        with pytest.raises(OSError, match="No space left") as caught:
            envs.flush()
    assert isinstance(caught.value, sn.VecEnvError)
    assert path.read_bytes() == b"old"

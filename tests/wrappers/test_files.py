"""Saving keeps what the user made of the path."""

import os
import stat

import pytest

import supersuit_next as sn
from supersuit_next.wrappers import NormalizeObservation, RecordVideo
from tests.toys import Toy


def save_statistics(path):
    NormalizeObservation(sn.make_vec(Toy)).save(path)


def save_video(path):
    with RecordVideo(sn.make_vec(lambda: Toy(render_mode="rgb_array")), path) as envs:
        envs.reset(seed=0)
        envs.step([0] * envs.num_envs)


@pytest.fixture(params=["a.json", "a.gif", "a.mp4"])
def path(request, tmp_path):
    return tmp_path / request.param


def save(path):
    (save_statistics if path.suffix == ".json" else save_video)(path)


@pytest.mark.parametrize("dangling", [False, True])
def test_a_symlink_stays_and_its_target_is_written(path, dangling):
    target = path.parent / "store" / "no-suffix"
    if not dangling:
        target.parent.mkdir()
        target.write_bytes(b"old")
    path.symlink_to("store/no-suffix")
    save(path)
    assert path.is_symlink()
    assert target.stat().st_size > 3
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_stays_and_the_time_moves_on(path, mode):
    path.write_bytes(b"old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    with path.open("rb") as reader:
        save(path)
        assert reader.read() == b"old"  # replaced in one move, and not written over
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0


def test_a_hard_link_keeps_the_old_content(path):
    path.write_bytes(b"old")
    twin = path.with_name("twin")
    twin.hardlink_to(path)
    save(path)
    assert twin.read_bytes() == b"old" != path.read_bytes()
    assert set(path.parent.iterdir()) == {path, twin}


def test_the_owner_and_group_stay(path):
    path.write_bytes(b"old")
    # Only root can give a file away. Anyone else can choose among their groups.
    owner = (os.getuid(), max(os.getgid(), *os.getgroups(), 0)) if os.getuid() else (1234, 5678)
    os.chown(path, *owner)
    with path.open("rb") as reader:
        save(path)
        assert reader.read() == b"old"
    assert (path.stat().st_uid, path.stat().st_gid) == owner
    assert path.read_bytes() != b"old"


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(path)])
def test_what_is_no_regular_file_is_refused_and_left(tmp_path, make):
    path = tmp_path / "a.json"
    make(path)
    before = path.lstat()
    with pytest.raises(sn.VecEnvError, match=r"Cannot write .*a\.json"):
        save(path)
    assert os.path.samestat(path.lstat(), before)
    assert list(tmp_path.iterdir()) == [path]


def test_a_read_only_file_is_refused(path, monkeypatch):
    path.write_bytes(b"old")
    path.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda at, _: os.stat(at).st_mode & 0o200)  # even for root
    with pytest.raises(sn.VecEnvError, match="writable"):
        save(path)
    assert path.read_bytes() == b"old"


def test_saving_works_where_times_and_modes_cannot_be_set(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError("not on this file system")

    path = tmp_path / "statistics.json"
    path.write_text("old")
    path.chmod(0o640)
    monkeypatch.setattr("shutil.copystat", refuse)
    sn.wrappers.NormalizeReward(sn.make_vec(Toy)).save(path)
    assert "statistics" in path.read_text() and path.stat().st_mode & 0o777 == 0o640

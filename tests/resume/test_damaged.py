"""Damaged and crafted data, under a checksum that fits, gets a quick error of ours."""

import base64
import hashlib
import io
import json
import pickle
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import pytest
import torch

import supersuit_next as sn
from supersuit_next._resume.envelope import CHECKPOINT, PREPROCESSING, STATE, pack, unpack
from tests.reference import assert_bytes
from tests.resume.stored import runs
from tests.resume.stored.games import Nim, Race
from tests.toys import Toy

BOMB = 60 * 10**6  # bytes


def zipped(tree, method=zipfile.ZIP_DEFLATED, **entries):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method, compresslevel=9) as archive:
        for name, content in {"tree": npy(np.array(tree.encode())), **entries}.items():
            archive.writestr(f"{name}.npy", content)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def header(shape, dtype="|u1"):
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), fields)
    return file.getvalue()


@cache
def zeros():
    return npy(np.zeros(BOMB, np.uint8))


ARRAY = '["array", "a"]'
BAD_DATA = {
    "empty": lambda: b"",
    "cut short": lambda: zipped("null")[:100],
    "no fields": lambda: zipped('["dict"]'),
    "deeply nested": lambda: zipped('["list",' * 100_000 + "1" + "]" * 100_000),
    "an unknown kind": lambda: zipped('["eval", "1"]'),
    "a missing entry": lambda: zipped(ARRAY),
    "a pickle": lambda: zipped(ARRAY, a=npy(np.array([None]))),
    "an entry named again": lambda: zipped(f'["list"{f", {ARRAY}" * 20_000}]', a=npy(np.ones(400))),
    "a huge shape": lambda: zipped(ARRAY, a=header((10**9,))),
    "a huge dtype": lambda: zipped(ARRAY, a=header((), "|S1000000000")),
    "a bomb in an array": lambda: zipped(ARRAY, a=zeros()),
    "a bomb in bytes": lambda: zipped(f'["bytes", {ARRAY}]', a=zeros()),
    "a bomb in the tree": lambda: zipped(" " * BOMB + "1"),
    "another compression": lambda: zipped("1", zipfile.ZIP_BZIP2),
}


@contextmanager
def refused(match=None):
    tracemalloc.start()
    try:
        with pytest.raises(sn.VecEnvError, match=match):
            yield
        assert tracemalloc.get_traced_memory()[1] < BOMB / 3
    finally:
        tracemalloc.stop()


def envelope(kind, data):
    return pack(kind, None) | {"data": data, "sha256": hashlib.sha256(data).hexdigest()}


def opened(kind, stored):
    return unpack(kind, stored, lambda value, version: value)


def write_preprocessing(path, stored):
    content = stored | {"data": base64.b64encode(stored["data"]).decode()}
    path.write_text(json.dumps({"format": stored["format"], "version": 1, "content": content}))
    return path


def spoiled(value):
    """Spoil each field of the value in turn, in place, and give its name while it is so."""
    for key in list(value) if isinstance(value, dict) else range(len(value))[:1]:
        own = value[key]
        for wrong in ("text", own[1:]) if getattr(own, "ndim", 0) else ("text",):
            value[key] = wrong
            yield key
        if isinstance(key, str):
            del value[key]
            yield key
        value[key] = own
        if isinstance(own, dict | list) and key not in ("identity", "policies"):
            yield from spoiled(own)


@pytest.fixture(scope="module")
def model():
    return runs.model()


@pytest.mark.parametrize("kind", BAD_DATA)
def test_bad_data_in_each_format(kind, model, tmp_path):
    data, path = BAD_DATA[kind](), tmp_path / "bad"
    with sn.make_vec(Race, resumable=True) as envs, refused("damaged"):
        envs.load_state_dict(envelope(STATE, data))
    write_preprocessing(path, envelope(PREPROCESSING, data))
    with refused("damaged"):
        sn.FrozenPolicy.load(path, np.zeros_like)
    torch.save(envelope(CHECKPOINT, data), path)
    with refused("damaged"):
        sn.sb3.load_checkpoint(path, model)


class Greedy:
    def __reduce__(self):
        return bytearray, (BOMB,)  # which `weights_only` allows


def test_files_that_are_no_checkpoints(model, tmp_path):
    torch.save(Greedy(), greedy := io.BytesIO())
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run/data.pkl", zeros())
    for content in (b"", b"JUNK", pickle.dumps({}), greedy.getvalue(), bomb.getvalue()):
        (tmp_path / "run.pt").write_bytes(content)
        with refused("damaged"):
            sn.sb3.load_checkpoint(tmp_path / "run.pt", model)


def test_huge_rows_in_a_state_that_otherwise_fits():
    with sn.make_vec(Race, resumable=True) as envs, sn.make_vec(Race) as twin:
        envs.reset(seed=0), twin.reset(seed=0)
        saved = opened(STATE, envs.state_dict())
        saved["env"]["rows"][0] = np.zeros(BOMB, np.uint8)
        state = pack(STATE, saved)
        with refused("'rows' should have"):
            envs.load_state_dict(state)
        assert_bytes(envs.step([0] * 3)[:4], twin.step([0] * 3)[:4])


def test_a_state_that_compresses_very_well_still_loads():
    with sn.make_vec(Race, resumable=True) as envs:
        observations, _ = envs.reset(seed=0, options={"a": "a" * 10**7, "b": np.zeros(10**6)})
        assert_bytes(envs.load_state_dict(envs.state_dict())[0], observations)


def test_an_edit_in_mid_game_loads_when_even_the_arrays_by_copy_are_large():
    with sn.make_vec(Race, 520, resumable=True) as envs:
        envs.reset(seed=0)
        envs.step(actions := [0] * envs.num_envs)
        envs.set_attr("boost", 3)
        state, expected = envs.state_dict(), envs.step(actions)[:4]
        envs.load_state_dict(state)
        assert_bytes(envs.step(actions)[:4], expected)


def test_a_spoiled_field_changes_nothing_or_leaves_an_env_that_refuses():
    games = sn.make_turn_based(Nim, resumable=True)
    envs = sn.wrappers.FrameStackObservation(games.view("first", sn.RandomPolicy()), 2)
    envs.reset(seed=0)
    good = envs.state_dict()
    saved, outcomes = opened(STATE, good), set()
    expected = runs.advance(envs, 0)[:4]
    for _ in spoiled(saved):
        envs.load_state_dict(good)
        try:
            envs.load_state_dict(pack(STATE, saved))  # a string may do, as in the user's own data
        except sn.VecEnvError:
            try:
                assert_bytes(runs.advance(envs, 0)[:4], expected)
                outcomes.add("unchanged")
            except sn.VecEnvError as error:
                assert "reset()" in str(error)
                outcomes.add("refuses")
    assert outcomes == {"unchanged", "refuses"}


def test_a_checkpoint_that_fails_after_its_games_leaves_an_env_that_refuses(tmp_path):
    sn.sb3.save_checkpoint(tmp_path / "run.pt", runs.model().learn(runs.ROLLOUT))
    saved = opened(CHECKPOINT, torch.load(tmp_path / "run.pt", weights_only=True))
    torch.save(pack(CHECKPOINT, saved | {"random": ()}), tmp_path / "run.pt")
    with pytest.raises(sn.VecEnvError, match="damaged"):
        sn.sb3.load_checkpoint(tmp_path / "run.pt", model := runs.model())
    with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
        model.env.step(np.zeros(6, int))


def test_spoiled_fields_and_huge_spaces_in_a_preprocessing_file(tmp_path):
    path = tmp_path / "frozen.json"
    with runs.wrapped(sn.make_vec(Race)) as envs:
        sn.FrozenPolicy(np.zeros_like, envs).save(path)
    stored = json.loads(path.read_text())["content"]
    saved = opened(PREPROCESSING, stored | {"data": base64.b64decode(stored["data"])})

    def load(content):
        sn.FrozenPolicy.load(write_preprocessing(path, pack(PREPROCESSING, content)), np.zeros_like)

    for _ in spoiled(saved):
        with suppress(sn.VecEnvError):
            load(saved)
    for change in (
        {"observation_spaces": [(["red_0"], ("MultiBinary", 10**9))]},
        {"stages": [saved["stages"][1] | {"size": 10**9}]},
        {"team": "nobody"},
    ):
        with refused("damaged"):
            load(saved | change)


def test_an_undeclared_field_is_refused_as_it_is_saved():
    class New(sn.wrappers.MultiAgentVecWrapper):
        def _save_attributes(self):
            return {"undeclared": 1}

    with New(sn.make_vec(Toy, resumable=True)) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=r"declare it in _resume/fields\.py"):
            envs.state_dict()

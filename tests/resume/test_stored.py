"""What each version stored goes on as the run that wrote it. Never write those files again."""

import shutil

import pytest
import torch
from numpy.testing import assert_allclose

import supersuit_next as sn
from tests.reference import assert_bytes
from tests.resume.runs import shown
from tests.resume.stored import runs, sticky, unusual


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.usefixtures("no_clock")
@pytest.mark.parametrize("name", runs.RUNS)
def test_a_stored_state(name, version):
    state = torch.load(runs.FOLDER / f"states_v{version}.pt", weights_only=True)[name]
    assert state["version"] == version
    unbroken, observations = runs.played_to_the_stop(name)
    assert not (unbroken.game_began | unbroken.game_ended).all()  # some are in mid-game
    with unbroken, runs.RUNS[name]() as resumed:
        assert_bytes(resumed.load_state_dict(state)[0], observations)
        ended = 0
        for step in range(runs.STOP, runs.STOP + 12):
            assert_bytes(shown(resumed), shown(unbroken))
            assert_bytes(runs.advance(resumed, step), runs.advance(unbroken, step))
            ended += resumed.game_ended.sum()
    assert ended > 2


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_checkpoint(version, monkeypatch):
    with monkeypatch.context() as then:
        if version < 3:  # those took padding for experience
            then.setattr("supersuit_next.sb3._hook.rows_of", lambda env: None)
        unbroken = runs.model().learn(3 * runs.ROLLOUT)
    unbroken.learn(2 * runs.ROLLOUT, reset_num_timesteps=False)
    resumed = runs.model(seed=1)
    sn.sb3.load_checkpoint(runs.FOLDER / f"checkpoint_v{version}.pt", resumed)
    assert resumed.num_timesteps == 3 * runs.ROLLOUT
    resumed.learn(2 * runs.ROLLOUT, reset_num_timesteps=False)
    assert_bytes(resumed.env.get_original_obs(), unbroken.env.get_original_obs())
    assert_allclose(resumed.rollout_buffer.observations, unbroken.rollout_buffer.observations)
    returns = [[info["r"] for info in model.ep_info_buffer] for model in (resumed, unbroken)]
    assert returns[0] == returns[1] != []
    # Another processor than the one that trained the stored weights may round in another way.
    weights = [model.policy.parameters_to_vector() for model in (resumed, unbroken)]
    assert_allclose(*weights, atol=1e-5)


def test_a_stored_job(tmp_path):
    unbroken, first = runs.job()
    unbroken.learn(120, first)
    resumed, second = runs.job()
    path = shutil.copy(runs.FOLDER / "job_v3.pt", tmp_path)
    sn.sb3.learn(resumed, 120, checkpoint=path, callback=second)
    assert resumed._num_timesteps_at_start == 72
    assert len(second.pool) == len(first.pool) == 6
    assert_bytes(resumed.replay_buffer.observations, unbroken.replay_buffer.observations)
    weights = [model.policy.parameters_to_vector() for model in (resumed, unbroken)]
    assert_allclose(*weights, atol=1e-5)


def test_agents_that_stuck_together_in_version_1_go_on_so():
    stored = torch.load(runs.FOLDER / "sticky_v1.pt", weights_only=True)
    with sticky.make() as envs, sticky.make() as again:
        envs.load_state_dict(stored["state"])
        again.load_state_dict(envs.state_dict())
        assert sticky.play(envs, range(11, 31)) == stored["next"]
        assert sticky.play(again, range(11, 31)) == stored["next"]


@pytest.mark.filterwarnings("ignore:.*left out what Scaled remembers")
@pytest.mark.parametrize("name", unusual.RUNS)
def test_an_unusual_state_of_version_1(name):
    stored = torch.load(unusual.FILE, weights_only=True)[name]
    assert stored["state"]["version"] == 1
    with unusual.RUNS[name]() as envs:
        envs.load_state_dict(stored["state"])
        assert unusual.play(envs) == stored["next"]


def test_a_state_of_version_1_does_not_open_a_closed_env():
    state = torch.load(runs.FOLDER / "sticky_v1.pt", weights_only=True)["state"]
    (envs := sticky.make()).close()
    for call in (lambda: envs.load_state_dict(state), envs.reset):
        with pytest.raises(sn.VecEnvError, match="closed"):
            call()

"""Teams, padding, identity, states and masks on first-party envs."""

from functools import partial

import numpy as np
import pytest
from magent2.environments import battle_v4
from mpe2 import simple_adversary_v3, simple_speaker_listener_v4, simple_tag_v4
from pettingzoo.butterfly import knights_archers_zombies_v11
from pettingzoo.classic import rps_v2
from pettingzoo.sisl import multiwalker_v10

import supersuit_next as sn
from tests.reference import MODES
from tests.vector.teams.envs import Unified
from tests.vector.teams.loop import follow

UNEQUAL = {
    "speaker_listener": (simple_speaker_listener_v4, ["speaker", "listener"]),
    "tag": (simple_tag_v4, ["adversary", "agent"]),
    "adversary": (simple_adversary_v3, ["adversary", "agent"]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", UNEQUAL)
def test_unequal_agents_as_teams(name, mode):
    module, names = UNEQUAL[name]
    factory = partial(module.parallel_env, max_cycles=4)
    with sn.make_teams(factory, 2, autoreset_mode=mode, with_state=True) as teams:
        assert list(teams.teams) == names
        assert all(game.games >= 2 for game in follow(teams, factory, 12))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", UNEQUAL)
def test_unequal_agents_padded(name, continuous):
    factory = partial(UNEQUAL[name][0].parallel_env, max_cycles=4, continuous_actions=continuous)
    with sn.make_vec(factory, 2, pad=True, agent_id=True, with_state=True) as envs:
        assert all(game.games >= 2 for game in follow(envs, lambda: Unified(factory()), 12))
        assert envs.reset()[0] in envs.observation_space


@pytest.mark.parametrize("mode", MODES)
def test_padded_actions_are_masked(backend, mode):
    factory = partial(simple_speaker_listener_v4.parallel_env, max_cycles=3)

    def check(loop):
        assert envs.action_masks().tolist() == [[True] * 3 + [False] * 2, [True] * 5] * 2

    options = {"pad": True, "agent_id": True, "with_state": True, "autoreset_mode": mode}
    with sn.make_vec(factory, 2, **options, **backend) as envs:
        games = follow(envs, lambda: Unified(factory()), 10, check=check)
    assert all(game.games >= 2 for game in games)


def test_knights_and_archers_die():
    factory = partial(knights_archers_zombies_v11.parallel_env, spawn_delay=2, max_cycles=150)
    with sn.make_teams(factory, 2, autoreset_mode="SameStep", with_state=True) as teams:
        games = follow(teams, factory, 170)
    assert all(game.games for game in games)
    assert any(game.early_deaths for game in games)


def test_a_battle_in_which_a_team_dies_out():
    factory = partial(battle_v4.parallel_env, map_size=12, max_cycles=300)

    def policy(observations):
        """Red walks to the nearest enemy and attacks it, while blue stands still."""
        actions = []
        for view in observations["red"]:
            enemies = np.argwhere(view[..., 3]) - 6
            down, right = min(enemies.tolist(), key=np.linalg.norm, default=(0, 2))
            if max(abs(down), abs(right)) == 1:
                cell = 3 * (down + 1) + right + 1
                actions.append(13 + cell - (cell > 4))
            else:
                actions.append(6 + 4 * np.sign(down) + np.sign(right))
        return {"red": np.array(actions), "blue": np.full(len(observations["blue"]), 6)}

    options = {"autoreset_mode": "SameStep", "with_state": True}
    with sn.make_teams(factory, 2, **options) as teams:
        games = follow(teams, factory, 40, policy=policy)
    assert all(game.stateless_ends for game in games)


def test_a_fallen_walker_ends_the_game_and_its_state():
    factory = multiwalker_v10.parallel_env
    with sn.make_vec(factory, with_state=True) as envs:
        assert follow(envs, factory, 130)[0].stateless_ends


def test_a_running_game_must_have_a_state():
    kwargs = {"terminate_on_fall": False}
    with sn.make_vec(multiwalker_v10, env_kwargs=kwargs, with_state=True) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        with pytest.raises(sn.EnvError, match="with_state=True needs"):
            for _ in range(300):
                envs.step(envs.action_space.sample())


def test_rock_paper_scissors():
    factory = partial(rps_v2.parallel_env, max_cycles=3)
    with pytest.raises(ValueError, match=r"state\(\) and a state_space"):
        sn.make_teams(factory, with_state=True)
    with sn.make_teams(factory, 2, teams=str) as teams:
        assert all(game.games >= 2 for game in follow(teams, factory, 10))
        view = teams.view("player_0", {"player_1": lambda seen: np.zeros_like(seen)})
        view.reset(seed=0)
        assert view.step([1, 2])[1].tolist() == [1, -1]  # paper and scissors, against rock
    with sn.make_vec(factory, agent_id=True) as envs:
        assert envs.reset(seed=0)[0].tolist() == [3 * 2, 3 * 2 + 1]
        assert envs.action_masks().tolist() == [[True] * 3] * 2

"""Models play only legal moves, whether or not they learned with masks."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from pettingzoo.classic import tictactoe_v3
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO

import supersuit_next as sn
from tests.toys import Toy
from tests.vector.teams.envs import Masked

TINY = {"policy_kwargs": {"net_arch": [8]}, "seed": 0, "device": "cpu"}
MODELS = {
    "DQN": partial(DQN, "MlpPolicy", buffer_size=8, **TINY),
    "QRDQN": partial(QRDQN, "MlpPolicy", buffer_size=8, **TINY),
    "PPO": partial(PPO, "MlpPolicy", **TINY),
    "A2C": partial(A2C, "MlpPolicy", **TINY),
    "RecurrentPPO": partial(RecurrentPPO, "MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 4}),
}
games = partial(sn.make_turn_based, tictactoe_v3.env, 4, autoreset_mode="SameStep")


class Fixed(Toy):
    """Actions 1 and 2 are legal."""

    def __init__(self, **kwargs):
        mask = {"action_mask": np.int8([0, 1, 1, 0])}
        super().__init__(["red_0", "blue_0"], 5, info=lambda *_: mask, **kwargs)
        self.played = []

    def step(self, actions):
        self.played.append(int(actions["blue_0"]))
        return super().step(actions)


def zeros(observations):
    return np.zeros(len(observations), int)


def preferring(name, scores, envs=None):
    """A model that gives these scores to the actions, whatever it sees."""
    model = MODELS[name](envs or sn.sb3.make_vec(Fixed))
    layer = getattr(model.policy, "action_net", None) or next(model.policy.children())
    *_, last = layer.modules()
    last.weight.data[:] = 0
    last.bias.data[:] = torch.tensor(scores).repeat(len(last.bias) // len(scores))
    return model


def moves(opponent, deterministic, env=Fixed):
    with sn.make_teams(env, 40) as teams:
        view = teams.view("red", {"blue": opponent}, deterministic=deterministic)
        sn.evaluate(view, sn.RandomPolicy(), 80, seed=0)
        return Counter(move for each in teams.get_attr("played") for move in each)


def test_a_model_plays_legally_for_an_agent_that_respawns():
    class Respawning(Fixed):
        def step(self, actions):
            result = super().step(actions)
            result[2]["blue_0"] = self.t == 2
            return result

    assert moves(preferring("DQN", [9.0, 0.0, 1.0, 9.0]), True, Respawning) == {2: 400}


@pytest.mark.parametrize("name", MODELS)
def test_the_best_legal_move_or_a_draw_among_the_legal(name):
    model = preferring(name, [9.0, 0.0, np.log(3), 9.0])
    model.exploration_rate = 0.5
    assert moves(model, True) == {2: 400}
    drawn = moves(sn.OpponentPool([model]), False)
    assert set(drawn) == {1, 2} and drawn[1] == pytest.approx(100, abs=30)
    frozen = sn.FrozenPolicy(model, model.get_env())
    observations, infos = Fixed().reset(seed=0)
    assert frozen.act(observations, infos) == {"red_0": 2, "blue_0": 2}
    assert set(frozen.act(observations).values()) <= {0, 3}  # it was told of no masks
    assert model.predict(observations["red_0"], deterministic=True)[0] in (0, 3)


@pytest.mark.parametrize("space", [MultiDiscrete([3, 4]), MultiBinary(3)])
@pytest.mark.parametrize("deterministic", [True, False])
def test_each_part_of_an_action_is_legal(space, deterministic):
    env = Masked([space] * 2, "info", "flat")
    with sn.make_teams(lambda: env, teams=str, autoreset_mode="SameStep") as teams:
        model = MODELS["PPO"](sn.sb3.SB3VecEnv(teams.view("agent_1", sn.RandomPolicy())))
        view = teams.view("agent_0", model, deterministic=deterministic)
        view.reset(seed=0)
        played = set()
        for _ in range(40):
            legal = dict(env.legal)
            view.step(view.action_space.sample())
            if (choices := env.last_actions.get("agent_1")) is not None:
                assert all(mask[at] for mask, at in zip(legal["agent_1"], choices, strict=True))
                played.add(tuple(choices))
    assert len(played) >= 4


def test_a_dqn_forfeits_no_game_of_tictactoe_and_its_draws_are_resumed():
    def make():
        envs = sn.sb3.SB3VecEnv(games().view("player_2", sn.RandomPolicy()))
        model = DQN("MultiInputPolicy", envs, buffer_size=8, **TINY)
        model.exploration_rate = 0.5
        return games(resumable=True).view("player_1", model), model

    def play(view):
        steps = (view.step(view.action_masks().argmax(axis=1)) for _ in range(8))
        return [step[0]["observation"].tolist() for step in steps]

    (first, model), (second, _) = make(), make()
    result = sn.evaluate(games(), model, 20, seed=0, deterministic=False)
    assert not result.returns.sum(axis=1).any()  # a forfeit pays -1 and 0
    first.reset(seed=0)
    play(first)
    second.load_state_dict(first.state_dict())
    assert play(first) == play(second)


def test_a_model_keeps_the_padded_action_that_it_learned_for_its_first():
    unequal = partial(
        Toy, ["red_0", "blue_0"], 5, action_space={"red_0": Discrete(4), "blue_0": Discrete(3)}
    )
    envs = sn.sb3.make_vec(unequal, pad=True)
    model = preferring("PPO", [0.0, 1.0, 0.0, 9.0], envs)
    expected = sn.evaluate(envs, lambda obs: zeros(obs) + 3, 2, seed=0).returns
    masked = sn.evaluate(envs, lambda obs: [3, 1], 2, seed=0).returns
    assert (expected != masked).any()
    for played_on in (envs, sn.make_teams(unequal)):
        assert (sn.evaluate(played_on, model, 2, seed=0).returns == expected).all()


def test_an_illegal_move_is_refused_unless_its_function_is_the_one_being_scored():
    class Model:
        def predict(self, observations, action_masks):
            return (action_masks * -1.0).argmax(axis=1), None

    message = r"legal action, but it played .*0.* for copy 0, agent .*named action_masks"
    for opponent in (zeros, Model(), sn.OpponentPool([zeros])):
        with sn.make_teams(Fixed) as teams:
            (view := teams.view("red", {"blue": opponent})).reset(seed=0)
            with pytest.raises(ValueError, match=message):
                view.step([1])
            assert teams.get_attr("played") == ([],)
    for envs, policy in ((games(), lambda _, rows: zeros(rows)), (sn.make_vec(Fixed), Model())):
        with pytest.raises(ValueError, match=message):
            sn.evaluate(envs, policy)
    sn.evaluate(envs := sn.make_vec(Fixed), zeros, 1)
    assert envs.get_attr("played") == ([0] * 5,)


def test_a_function_is_held_to_the_masks_of_a_tuple_action():
    space, masks = Tuple([Box(0, 1), Discrete(3, start=1)]), (None, np.int8([0, 1, 0]))
    env = partial(
        Toy, ["red_0", "blue_0"], action_space=space, info=lambda *_: {"action_mask": masks}
    )

    def play(move):
        view = sn.make_teams(env).view("red", lambda _: (np.zeros((1, 1)), [move]))
        return sn.evaluate(view, sn.RandomPolicy(), 1).lengths[0]

    assert play(2) == 5
    with pytest.raises(ValueError, match="to play a legal action"):
        play(1)


def test_a_parameter_that_defaults_to_none_is_given_where_there_are_masks():
    def policy(observations, action_masks=None, episode_start=None):
        assert episode_start is not None
        return np.zeros((len(observations), 1)) if action_masks is None else action_masks.argmax(1)

    assert moves(policy, True) == {1: 400}
    continuous = partial(Toy, action_space=Box(0, 1))
    assert sn.evaluate(sn.make_vec(continuous), policy, 1).lengths.all()

"""Batched pursuit gives the plain path's bytes, whatever its arguments and edits."""

import gc
from collections import Counter
from functools import partial

import numpy as np
import pytest
from pettingzoo.sisl import pursuit_v6
from pettingzoo.sisl.pursuit import pursuit, pursuit_base
from pettingzoo.sisl.pursuit.utils import agent_utils, controllers, discrete_agent, two_d_maps

import supersuit_next as sn
from supersuit_next._fast.pursuit.family import Pursuit
from tests.reference import MODES, assert_bytes, compare
from tests.shard.test_mpe2 import Pair

SMALL = {"x_size": 5, "y_size": 4, "n_pursuers": 2, "n_evaders": 2, "max_cycles": 9}
small = partial(pursuit_v6.parallel_env, **SMALL, surround=False, n_catch=1, obs_range=3)


def random_arguments(rng):
    """A map small enough for catches, with so few agents that they always find room to start."""
    x_size, y_size = rng.integers(4, 7, 2).tolist()
    window = 1.0 if min(x_size, y_size) < 6 else 0.9
    return {
        "x_size": x_size,
        "y_size": y_size,
        "center_box_size": [None, (0, 0), (1, 2), (x_size, 1)][rng.integers(4)],
        "constraint_window": window,
        "n_pursuers": int(rng.choice([1, 2, 3, 3])),
        "n_evaders": int(rng.integers(1, 4)),
        "obs_range": int(rng.choice([1, 2, 3, 4, 7, 15])),
        "max_cycles": int(rng.integers(1, 20)),
        "n_catch": int(rng.integers(1, 3)),
        "surround": bool(rng.integers(2)),
        "freeze_evaders": bool(rng.integers(2)),
        "shared_reward": [True, False, 0.3][rng.integers(3)],
        "tag_reward": [rng.normal(), -1, 0][rng.integers(3)],
        "catch_reward": rng.uniform(20, 30),
        "urgency_reward": [rng.normal(), 0][rng.integers(2)],
    }


def chase(game, rng):
    """Actions that mostly close in on the first evader, so that catches happen."""
    target = game.evaders[0].current_pos
    is_open = np.pad(game.map_matrix == 0, 1)
    goals = [side for side in target + game.surround_mask if is_open[tuple(side + 1)]]
    actions = []
    for index, pursuer in enumerate(game.pursuers):
        goal = goals[index % len(goals)] if game.surround and goals else target
        gaps = np.abs(pursuer.current_pos + pursuer.motion_range - goal).sum(1)
        actions.append(rng.integers(5) if rng.random() < 0.2 else gaps.argmin())
    return actions


def contents(value):
    """All that an instance holds, as plain data."""
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.ndarray):
        return value.dtype, value.tolist()
    if isinstance(value, list):
        return [*map(contents, value)]
    if type(value).__module__.startswith("pettingzoo"):
        left_out = ("temp_pos", "_skip_agent_selection")  # never read before they are written
        return {k: contents(v) for k, v in vars(value).items() if k not in left_out}
    return value


def play_beside_instances(arguments, steps, seed):
    """Hold three slots to three instances, with rewards in float64. Count what happened."""
    rng, seen = np.random.default_rng(seed), Counter()
    envs = [pursuit_v6.parallel_env(**arguments) for _ in range(3)]
    shown = pursuit_v6.parallel_env(**arguments)
    assert Pursuit().obstacle(shown) is None
    games, agents = Pursuit().build(shown.unwrapped, 3), shown.possible_agents

    def check(slot, observations, expected):
        assert_bytes(observations, np.array([expected[agent] for agent in agents]))
        assert_bytes(games.state(np.array([slot]))[0], envs[slot].state().copy())
        games.store(slot, shown.unwrapped)
        assert contents(shown.unwrapped) == contents(envs[slot].unwrapped)
        assert games.load(slot, shown.unwrapped) is None

    def reset(slot, seed):
        result = games.reset(np.array([slot]), [seed], [None])
        check(slot, result.observations[0], envs[slot].reset(seed=seed)[0])

    for slot in range(3):
        reset(slot, 3 * seed + slot)
    for _ in range(steps):
        slots = np.sort(rng.permutation(3)[: rng.integers(1, 4)])
        actions = np.array([chase(envs[slot].unwrapped.env, rng) for slot in slots])
        result = games.step(slots, actions)
        for place, slot in enumerate(slots):
            game = envs[slot].unwrapped.env
            free = len(game.evaders)
            obs, rewards, *flags, _ = envs[slot].step(
                dict(zip(agents, actions[place], strict=True))
            )
            check(slot, result.observations[place], obs)
            assert_bytes(result.rewards[place], np.array([rewards[agent] for agent in agents]))
            for name, expected in zip(("terminated", "truncated"), flags, strict=True):
                ours = getattr(result, name) is not None and bool(getattr(result, name)[place])
                assert set(expected.values()) == {ours}
                seen[name] += ours
            seen["surrounded" if game.surround else "stepped on"] += free - len(game.evaders)
            if not envs[slot].agents:
                reset(slot, None)
    return seen


def test_random_arguments_over_whole_games():
    rng = np.random.default_rng(0)
    seen = sum((play_beside_instances(random_arguments(rng), 12, n) for n in range(24)), Counter())
    assert seen.keys() == {"surrounded", "stepped on", "terminated", "truncated"}, seen


def test_the_full_size_map():
    play_beside_instances({}, 12, 1)
    # With over 16 pursuers, NumPy sums their rewards in yet another order.
    crowded = {"n_pursuers": 19, "n_evaders": 12, "constraint_window": 0.8, "surround": False}
    assert play_beside_instances(crowded, 12, 1)["stepped on"]


@pytest.mark.parametrize(("size", "box"), [((5, 5), (1, 1)), ((4, 4), (3, 2)), ((1, 7), (0, 0))])
def test_an_evader_is_surrounded_as_pettingzoo_counts_it_in_every_cell(size, box):
    """Edges and walls count as sides, but not all of them, and not in the same way."""
    env = pursuit_v6.parallel_env(
        x_size=size[0], y_size=size[1], center_box_size=box, n_pursuers=1, n_evaders=1
    )
    game, games = env.unwrapped.env, Pursuit().build(env.unwrapped, 1)
    x, y = np.nonzero(game.map_matrix == 0)
    assert games._open_sides[games.cell(x, y)].tolist() == [*map(game.need_to_surround, x, y)]


def test_four_pursuers_surround_every_evader_and_win():
    arguments = {"x_size": 5, "y_size": 5, "center_box_size": (0, 0), "n_pursuers": 4}
    seen = play_beside_instances(arguments | {"n_evaders": 2, "shared_reward": False}, 60, 0)
    assert seen["terminated"] and seen["surrounded"] >= 2


def test_a_win_on_the_last_step_is_a_truncation():
    arguments = SMALL | {"surround": False, "n_catch": 0, "max_cycles": 1}
    assert (+play_beside_instances(arguments, 2, 0)).keys() == {"stepped on", "truncated"}


@pytest.mark.parametrize("mode", MODES)
def test_whole_games_equal_a_plain_loop(mode):
    with sn.make_vec(small, 4, autoreset_mode=mode) as envs:
        games = compare(envs, small, 30)
        assert envs.stepping.path == "batched"
    assert all(game.games > 1 for game in games)


def test_workers_frames_and_the_state(backend):
    pair = Pair(partial(small, render_mode="rgb_array"), with_state=True, agent_id=True, **backend)
    for _ in range(2):
        pair.play(5)
        pair.both(lambda envs: (envs.render(), envs.state(), envs.get_attr("rewards")))
    assert pair.play(1).path == "batched"
    pair.ours.close()


def count_instances():
    gc.collect()
    return sum(type(each) is pursuit_base.Pursuit for each in gc.get_objects())


@pytest.mark.parametrize("source", [pursuit_v6, "sisl/pursuit-v6"], ids=["module", "id"])
def test_copies_share_one_instance_but_no_generator(source):
    before = count_instances()
    with sn.make_vec(source, 20, with_state=True) as envs:
        envs.call("observation_space", "pursuer_0", copies=[0, 1])
        envs.reset()
        assert len({state.tobytes() for state in envs.state()}) == 20
        assert count_instances() - before <= 3


def test_a_patch_that_draws_maps_gives_each_copy_its_own(monkeypatch):
    maps = iter(-np.eye(20, dtype=np.int32).reshape(20, 5, 4))
    monkeypatch.setattr(two_d_maps, "rectangle_map", lambda *_, **__: next(maps))
    with sn.make_vec(small, 3, with_state=True) as envs:
        envs.reset(seed=0)
        assert len({walls.tobytes() for walls in envs.state()[..., 0]}) == 3


def test_a_replaced_factory_is_called_for_each_copy(monkeypatch):
    limits = iter(range(1, 9))
    monkeypatch.setattr(pursuit, "parallel_env", lambda: small(max_cycles=next(limits)))
    with sn.make_vec(pursuit, 3) as envs:
        assert len({raw.env.max_cycles for raw in envs.get_attr("unwrapped")}) == 3


def test_the_other_constructors():
    assert Pair(small, constructor=sn.make_teams).play().path == "batched"
    assert Pair(small()).play().path == "batched"
    with sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(small()), 3) as joined:
        joined.reset(seed=0)
        assert joined.stepping.path == "batched"
    with sn.make_turn_based(partial(pursuit_v6.raw_env, **SMALL), 2) as envs:
        envs.reset(seed=0)
        assert envs.stepping.path != "batched"


class Leftwards(controllers.PursuitPolicy):
    def act(self, state):
        return 0


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"evader_controller": Leftwards()}, "custom evader_controller"),
        ({"evader_controller": controllers.SingleActionPolicy(4)}, "custom evader_controller"),
        ({"pursuer_controller": Leftwards()}, "custom pursuer_controller"),
        ({"tag_reward": np.float32(0.1)}, "tag_reward"),
        ({"render_mode": "human"}, "human"),
    ],
)
def test_arguments_that_stay_on_direct_drive(arguments, reason):
    stepping = Pair(small, 3, env_kwargs=[{}, arguments, {"tag_reward": 2}]).play(2)
    assert stepping.by_copy == ("batched", "direct", "batched") and reason in stepping.reason


@pytest.mark.parametrize("action", [5, -1])
def test_a_bad_action_is_refused_and_steps_no_copy(action):
    pair = Pair(small)
    for envs in (pair.ours, pair.plain):
        with pytest.raises(ValueError, match="pursuer_1"):
            envs.step(np.array([0, 0, 0, action, 0, 0]))
    assert pair.play(3).path == "batched"


# Each edit, with the reason why the copy is not batched soon after, and long after.
EDITS = [
    ("game.tag_reward, game.catch_reward, game.urgency_reward = 1, 2.5, 3", None, None),
    ("game.local_ratio, game.n_catch, game.surround = 0.5, 2, True", None, None),
    ("game.max_cycles, game.constraint_window, game.frames = 12, 0.9, 4", None, None),
    ("game.map_matrix[2, 1] = 0", None, None),
    ("game.map_matrix = np.zeros((5, 4), np.int32)", "pursuer_layer", None),
    ("game.evader_layer.set_position(0, 4, 3)", None, None),
    ("game.evader_layer.set_position(0, 2, 2)", "inside a wall", None),
    ("game.evaders[0].current_pos = game.evaders[1].current_pos", "share a position", None),
    ("game.pursuers[1].motion_range[0] = [-2, 0]", "pursuer_layer", None),
    ("game.evaders[0].terminal = True", "evader_layer", None),
    ("raw.infos['pursuer_0']['note'] = 1", "infos", None),
    ("game._seed(5)", None, None),
    ("game.np_random = np.random.default_rng(5)", "evader_controller", None),
    ("game.evader_controller.n_actions = 2", "evader_controller", "evader_controller"),
    ("game.surround_mask = game.surround_mask * 2", "surround_mask", "surround_mask"),
    ("game.obs_offset = 0", "obs_offset", "obs_offset"),
    ("game.reward = lambda: np.ones(2)", "`reward` has been", "`reward` has been"),
]


@pytest.mark.parametrize(("edit", "soon", "later"), EDITS, ids=[edit[0] for edit in EDITS])
def test_an_edit_counts_at_once(edit, soon, later):
    def apply(envs):
        (raw,) = envs.get_attr("unwrapped", 1)
        exec(edit, {"np": np}, {"raw": raw, "game": raw.env})

    def assert_reason(stepping, reason):
        assert reason in stepping.reason if reason else stepping.path == "batched", stepping

    pair = Pair(partial(small, n_catch=3), 2)
    pair.play(1)
    pair.both(apply)
    assert_reason(pair.play(1), soon)
    assert_reason(pair.play(12), later)


def test_a_kept_part_stays_live():
    pair = Pair(small)
    kept = {envs: envs.get_attr("unwrapped", 2)[0].env for envs in (pair.ours, pair.plain)}
    assert pair.play(3).by_copy == ("batched", "batched", "direct")
    pair.both(lambda envs: setattr(kept.pop(envs), "urgency_reward", 7))
    assert pair.play(3).path == "batched"


def test_numbers_that_are_set_leave_it_batched():
    pair = Pair(small)
    pair.play(2)
    pair.both(lambda envs: envs.set_attr("steps", 40, copies=1))
    assert pair.play(1).path == "batched"
    pair.both(lambda envs: [envs.get_attr(name) for name in ("steps", "agents", "render_mode")])


def two_steps_left(agent, *args, init=discrete_agent.DiscreteAgent.__init__, **kwargs):
    init(agent, *args, **kwargs)
    agent.motion_range[0] = [-2, 0]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (pursuit_base.Pursuit, "reward", lambda game: np.ones(2)),
        (controllers.RandomPolicy, "act", lambda policy, state: 1),
        (agent_utils, "feasible_position_exp", lambda *args, **kwargs: (4, 0)),
        (discrete_agent.DiscreteAgent, "__init__", two_steps_left),
    ],
    ids=["reward", "act", "start", "constructor"],
)
def test_a_patch_counts_at_once(owner, name, value, monkeypatch):
    pair = Pair(small, 2)
    pair.play(2)
    monkeypatch.setattr(owner, name, value)
    assert f"{name} has been patched" in pair.play(12).reason

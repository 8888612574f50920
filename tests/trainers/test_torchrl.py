"""What TorchRL collects through `sn.torchrl.make_env` is the plain loop's, in TorchRL's layout.

TorchRL imports Ray, which must not happen while the tests are being collected. So each test imports
it, and torch with it.
"""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo.butterfly import knights_archers_zombies_v11

import supersuit_next as sn
from tests.reference import Game, assert_padding, assert_same, first_seeds, game_seed
from tests.shard.masked import Strict
from tests.shard.test_last_masks import ending_with, only
from tests.shard.test_waiting import waits
from tests.toys import Toy, step_info
from tests.trainers.envs import AGENTS, Fragile

# TorchRL warns of its own classes as its collectors are imported.
pytestmark = pytest.mark.filterwarnings("ignore:Creating .* WeightUpdaterBase:DeprecationWarning")

FLAGS = ("done", "terminated", "truncated")
SEEN = spaces.Dict(near=spaces.Box(-1, 1, (2,)), far=spaces.Dict(grid=spaces.Box(0, 9, (2, 3))))


@pytest.fixture
def make_env():
    made = []

    def make(*args, **kwargs):
        made.append(sn.torchrl.make_env(*args, **kwargs))
        return made[-1]

    yield make
    for env in made:
        env.close()


@pytest.fixture(autouse=True)
def seeded_torch():
    import torch

    torch.manual_seed(0)


def collect(env, steps, seed=0):
    """What a collector stores of random play, in two batches: copies x steps."""
    import torch
    from torchrl.collectors import Collector

    env.set_seed(seed)
    frames = steps * env.batch_size[0]
    collector = Collector(
        env,
        env.rand_action,
        frames_per_batch=frames // 2,
        total_frames=frames,
        trust_policy=True,
    )
    return torch.cat([batch.clone() for batch in collector], dim=1)


def plain(tensordict):
    return tensordict.apply(lambda tensor: tensor.clone()).numpy()


def pick(data, index):
    if isinstance(data, dict):
        return {key: pick(value, index) for key, value in data.items()}
    return data[index]


def hold_to_a_loop(env, factory, steps=24):
    """Replay a collector's actions in a plain loop per copy, and return the loop's games."""
    data = plain(collect(env, steps))
    places = {a: (team, i) for team, agents in env.group_map.items() for i, a in enumerate(agents)}

    def check_seen(found, game):
        assert_same(found["state"], game.env.state())
        for agent, (team, place) in places.items():
            own, row = pick(found[team], place), game.rows[agent]
            assert own["mask"] == row.live
            if row.observation is None:
                assert_padding(own["observation"], game.env.observation_space(agent))
            else:
                assert_same(own["observation"], row.observation)
            for key, value in own.get("info", {}).items():
                assert_same(value, np.float32(row.info.get(key, np.zeros_like(value))))

    games = []
    for copy, seed in enumerate(first_seeds(0, env.batch_size[0])):
        games.append(game := Game(factory(), "Disabled", copy=copy))
        game.reset(seed)
        for step in range(steps):
            now = pick(data, (copy, step))
            check_seen(now, game)
            assert not now["done"]
            before = game.live
            rows = game.step({a: pick(now[team]["action"], i) for a, (team, i) in places.items()})
            check_seen(now["next"], game)
            for agent, (team, place) in places.items():
                own, row = pick(now["next"][team], place), rows[agent]
                flags = [row.terminated or row.truncated, row.terminated, row.truncated]
                absent = agent not in before | game.live
                assert [own[key] for key in FLAGS] == ([True] * 3 if absent else flags)
                assert own["reward"] == np.float32(row.reward)
            over, cut = not game.live, any(row.truncated for row in rows.values())
            assert [now["next"][key] for key in FLAGS] == [over, over and not cut, over and cut]
            if over:
                game.reset()
    return games


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_collector_stores_the_plain_loop(make_env, num_workers):
    seen = {"red_0": SEEN, "red_1": SEEN, "blue_0": spaces.Box(0, 255, (4,), np.uint8)}
    acts = dict.fromkeys(AGENTS, spaces.Discrete(4))
    acts["blue_0"] = spaces.Dict(push=spaces.Box(-1, 1, (2,)), say=spaces.MultiDiscrete([2, 3]))
    factory = partial(Toy, AGENTS, (3, 7), "random", seen, acts, step_info, reuse=True)
    env = make_env(factory, 3, num_workers=num_workers, with_state=True)
    assert env.batch_size == (3,)
    assert env.group_map == {"red": ["red_0", "red_1"], "blue": ["blue_0"]}
    assert set(env.observation_spec["red", "info"].keys()) == {"t", "score", "pair"}
    games = hold_to_a_loop(env, factory)
    assert all(game.games > 2 and game.early_deaths and game.births for game in games)


def test_batched_games_stay_batched_under_a_transform(make_env):
    from torchrl.envs import StepCounter

    factory = partial(simple_tag_v4.parallel_env, max_cycles=5)
    env = make_env(factory, 4, with_state=True).append_transform(StepCounter())
    env.rollout(6, break_when_any_done=False)
    assert env.envs.stepping.path == "batched"
    assert ("agent", "action_mask") not in env.observation_spec.keys(True)
    assert all(game.games == 2 for game in hold_to_a_loop(env, factory, steps=12))


def test_agents_that_finish_together_have_one_trajectory_for_each_game(make_env):
    data = collect(make_env(partial(Toy, 2, 4, {"agent_0": (0, 2)}), finish="together"), 8)[0]
    after = data["next", "agent"]
    assert data["agent", "mask"].all()
    assert after["terminated"][..., 0].nonzero().tolist() == [[3, 0], [7, 0]]
    assert after["truncated"][..., 0].nonzero().tolist() == [[3, 1], [7, 1]]
    assert after["info", "alive"][:3, 0].tolist() == [1, 0, 0]
    assert data["next", "truncated"][:, 0].tolist() == [False, False, False, True] * 2
    assert not data["next", "terminated"].any()
    assert data["collector", "traj_ids"].unique_consecutive(return_counts=True)[1].tolist() == [
        4,
        4,
    ]


def test_a_step_in_which_an_agent_waits_is_refused(make_env):
    with pytest.raises(sn.VecEnvError, match=r"agent 'o.* waits.*No copy"):
        make_env(waits, split_agents=True).rollout(2)


@pytest.mark.parametrize("transformed", [False, True])
def test_a_step_that_is_lost_to_a_restart_is_masked(make_env, transformed):
    from torchrl.envs import StepCounter

    env = make_env(partial(Fragile, 2), 2, on_failure="restart")
    data = collect(env.append_transform(StepCounter()) if transformed else env, 8)
    crashed = data["agent", "action"][..., :1] == 3
    assert 0 < crashed.sum() < 10
    assert (data["agent", "mask"] == ~crashed).all()
    assert data["next", "truncated"][crashed].all()


def masked_infos(env, agent):
    return {"action_mask": np.arange(4) != env.t % 4, "t": env.t}


class MaskInObservation(Toy):
    def __init__(self):
        seen = spaces.Dict(observation=SEEN, action_mask=spaces.MultiBinary(4))
        super().__init__(AGENTS, 4, {"red_0": (0, 2)}, seen)

    def step(self, actions):
        return super().step({agent: actions[agent] for agent in self.agents})  # TorchRL sends all

    def _observe(self, agents):
        observations = super()._observe(agents)
        for each in observations.values():
            each["action_mask"][self.t % 4] = 1
        return observations


ZOMBIES = partial(knights_archers_zombies_v11.parallel_env, spawn_delay=2, max_cycles=200)


@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested")
@pytest.mark.parametrize(
    ("factory", "steps", "has_deaths"),
    [
        (simple_tag_v4.parallel_env, 25, False),
        (partial(simple_tag_v4.parallel_env, continuous_actions=True, max_cycles=4), 4, False),
        (ZOMBIES, 170, True),
        (MaskInObservation, 4, True),
        (partial(Toy, observation_space=spaces.Discrete(3), info=masked_infos), 5, False),
    ],
    ids=["tag", "continuous tag", "zombies", "observed masks", "masks in infos"],
)
def test_a_rollout_equals_that_of_torchrls_own_wrapper(make_env, factory, steps, has_deaths):
    from torchrl.envs import PettingZooWrapper, check_env_specs

    env = make_env(factory, 2, with_state=True)
    start = env.reset(seed=[7, 3])
    ours = env.rollout(steps, auto_reset=False, tensordict=start, break_when_any_done=False)
    check_env_specs(env)

    theirs = PettingZooWrapper(factory(), use_mask=True, return_state=True, done_on_any=False)
    assert env.group_map == theirs.group_map
    actions = iter(ours[1].select(*env.action_keys))
    expected = theirs.rollout(
        steps,
        lambda tensordict: tensordict.update(next(actions)),
        auto_reset=False,
        tensordict=theirs.reset(seed=3),
    )
    found = ours[1, : len(expected)]
    assert set(found.keys(True, True)) == set(expected.keys(True, True))
    for key, value in expected.items(True, True):
        assert found[key].dtype == value.dtype, key
        # TorchRL's wrapper drops the mask that comes with a game's last observation.
        last = -1 if (key[0], key[-1]) == ("next", "action_mask") else None
        assert_same(found[key][:last].numpy(), value[:last].numpy(), str(key))
    assert expected["next", "done"][-1]
    assert has_deaths == any(not expected[team, "mask"].all() for team in env.group_map)


class MaskMethod(Toy):
    def action_masks(self):
        return np.arange(4) >= self.t


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_mask_that_starts_all_legal_is_kept_and_random_play_obeys_it(make_env, num_workers):
    data = collect(make_env(partial(MaskMethod, length=3), 2, num_workers=num_workers), 12)
    t = np.arange(12)[:, None, None] % 3
    assert (data["agent", "action_mask"].numpy() == (np.arange(4) >= t)).all()
    assert (data["agent", "action"].numpy() >= t[..., 0]).all()


@pytest.mark.parametrize("transformed", [False, True])
def test_random_play_obeys_the_masks_of_a_multidiscrete(make_env, transformed):
    from torchrl.envs import ActionMask

    def info(env, agent):
        return {"action_mask": (np.arange(2) == env.t % 2, np.arange(3) == env.t % 3)}

    env = make_env(partial(Toy, action_space=spaces.MultiDiscrete([2, 3]), info=info), 2)
    if transformed:
        env = env.append_transform(ActionMask(("agent", "action"), ("agent", "action_mask")))
    actions = env.rollout(5)["agent", "action"].numpy()
    assert (actions == np.array([[[t % 2, t % 3]] for t in range(5)])).all()


def test_a_mask_that_no_reset_has_is_refused(make_env):
    env = make_env(partial(Toy, info=lambda env, agent: masked_infos(env, agent) if env.t else {}))
    with pytest.raises(sn.VecEnvError, match="team 'agent' have an action mask"):
        env.rollout(2)


def test_a_last_mask_is_the_envs_own_or_an_error(make_env):
    data = make_env(partial(Strict, "info", steps=(2, 2), strict=False)).rollout(2)
    assert data["next", "a", "action_mask"][0, -1].tolist() == [only(2)]
    env = make_env(partial(ending_with, dict))
    with pytest.raises(sn.VecEnvError, match="agent 'a': the env gave no action mask"):
        env.rollout(1)


def test_padded_actions_are_masked(make_env):
    env = make_env(simple_speaker_listener_v4, 2, teams=lambda agent: "all", pad=True)
    data = env.rollout(20)
    assert data["all", "action_mask"].sum(-1).flatten(0, 1).tolist() == [[3, 5]] * 40
    assert data["all", "action"].amax((0, 1)).tolist() == [2, 4]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, -1]),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiDiscrete([3]),
        spaces.MultiBinary((2, 2)),
        spaces.Box(1, 2, ()),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Tuple([spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (2,), np.float64)]),
    ],
    ids=repr,
)
def test_each_kind_of_space(make_env, space):
    from torchrl.envs import check_env_specs

    env = make_env(partial(Toy, 2, 5, {"agent_1": (1, 2)}, space, space), 3)
    check_env_specs(env)
    env.rollout(2)
    for actions in env.envs.get_attr("last_actions"):
        assert len(actions) == 2
        assert all(action in space for action in actions.values())


def test_a_discrete_space_is_counted_from_its_start(make_env):
    import torch

    space = spaces.Discrete(3, start=5)
    factory = partial(Toy, 3, observation_space=space, action_space=space)
    env = make_env(factory)
    now = env.reset(seed=0)
    seen = [*factory().reset(seed=0)[0].values()]
    assert_same(now["agent", "observation"][0].numpy(), np.eye(3)[np.subtract(seen, 5)])
    env.step(now.set(("agent", "action"), torch.tensor([[0, 1, 2]])))
    assert env.envs.get_attr("last_actions") == ({"agent_0": 5, "agent_1": 6, "agent_2": 7},)


def reset_some(env, now, *copies):
    import torch

    chosen = torch.tensor([[copy in copies] for copy in range(len(now))])
    return env.reset(now.clone().set("_reset", chosen))


def test_resetting_some_copies_leaves_the_others(make_env):
    env = make_env(partial(Toy, info=step_info), 3)
    before = env.step_mdp(env.rand_step(env.reset()))
    after = reset_some(env, before, 1)
    assert env.envs.get_attr("t") == (1, 0, 1)
    assert after["agent", "info", "t"][:, 0].tolist() == [1, 0, 1]
    assert (after[0::2] == before[0::2]).all()
    assert (reset_some(env, before) == before).all()


def test_a_finished_copy_waits_for_its_reset(make_env):
    env = make_env([partial(Toy, length=1), partial(Toy, length=3)], 2)
    after = env.rand_step(env.step_mdp(env.rand_step(env.reset())))["next"]
    assert after["done"].tolist() == [[True], [False]]
    assert not after["agent", "reward"][0].any()
    assert env.envs.get_attr("steps") == (1, 2)


def test_a_seed_reaches_each_copy_once_at_its_next_reset(make_env):
    env = make_env(partial(Toy, info=step_info), 3)
    now = env.reset()
    env.set_seed(4)
    now = reset_some(env, reset_some(env, now, 0), 0, 1)
    assert now["agent", "info", "score"][:, 0].tolist() == [*env.envs.get_attr("score")]
    env.reset(options={"level": 2})
    roots = first_seeds(4, 3)
    expected = [(game_seed(roots[copy], copy, 2 - copy), {"level": 2}) for copy in range(3)]
    assert [resets[-1] for resets in env.envs.get_attr("resets")] == expected
    with pytest.raises(sn.VecEnvError, match="seed"):
        env.set_seed(-1)


def test_autoreset_options_reach_the_games_after_the_first(make_env):
    factories = [partial(Toy, length=2), partial(Toy, length=3)]
    env = make_env(factories, 2, autoreset_options=lambda copy, game: {"level": (copy, game)})
    env.set_seed(0)
    env.rollout(5, break_when_any_done=False)
    assert [[options for _, options in resets[1:]] for resets in env.envs.get_attr("resets")] == [
        [None, {"level": (0, 1)}, {"level": (0, 2)}],
        [None, {"level": (1, 1)}],
    ]


def test_rendering_and_closing(make_env):
    from torchrl.record import PixelRenderTransform

    env = make_env(partial(Toy, render_mode="rgb_array"), 2)
    pixels = env.append_transform(PixelRenderTransform()).rollout(3)["next", "pixels"]
    assert pixels.shape == (2, 3, 16, 16, 3)
    assert_same(env.render(1), [pixels[1, -1].numpy()])
    env.close()
    assert env.is_closed and env.envs.closed


def test_bad_actions_are_named_and_step_no_copy(make_env):
    import torch

    env = make_env(partial(Toy, AGENTS), 2)
    good, key = env.rand_action(env.reset()), ("blue", "action")
    for bad, message in [
        (good.exclude(key), r"shape \(2, 1\) under \('blue', 'action'\), got None"),
        (good.exclude("blue"), r"\('blue', 'action'\)"),
        (good.clone().set(key, torch.zeros(2, 1, 4)), r"got shape \(2, 1, 4\)"),
        (good.clone().set(key, torch.tensor([[0], [4]])), "blue_0.* is .*4"),
        (good.clone().set("_step", torch.tensor([True, False])), "_step"),
    ]:
        with pytest.raises(sn.VecEnvError, match=f"{message}.*No copy"):
            env.step(bad)
    assert env.envs.get_attr("steps") == (0, 0)
    env.step(good)
    assert env.envs.get_attr("steps") == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"observation_space": spaces.Dict(say=spaces.Text(4))}, {}, r"Text.*'agent'\['say'\]"),
        ({"action_space": spaces.Sequence(spaces.Discrete(2))}, {}, "Sequence.*the action"),
        ({"observation_space": spaces.Box(0, 9, (2,), np.uint16)}, {}, "uint16"),
        ({"agents": ["state_0"]}, {}, "'state'.*teams="),
    ],
)
def test_what_torchrl_cannot_hold_is_refused(make_env, arguments, options, message):
    toy = Toy(**arguments)
    with pytest.raises(sn.VecEnvError, match=message):
        make_env(lambda: toy, **options)
    assert (toy.steps, toy.closes) == (0, 1)


@pytest.mark.parametrize("option", [{"autoreset_mode": "SameStep"}, {"done_signal": "once"}])
def test_modes_of_autoreset_are_refused(make_env, option):
    with pytest.raises(TypeError, match=f"Drop {next(iter(option))}"):
        make_env(simple_spread_v4, **option)


def test_an_info_may_go_missing_but_not_change_its_shape(make_env):
    values = [[1, 2], None, (3.5, 4), [5]]

    def info(env, agent):
        return {} if values[env.t] is None or agent == "agent_1" else {"pair": values[env.t]}

    env = make_env(partial(Toy, 2, info=info))
    found = env.rollout(2)["next", "agent", "info", "pair"]
    assert found.tolist() == [[[[0, 0], [0, 0]], [[3.5, 4], [0, 0]]]]
    with pytest.raises(sn.VecEnvError, match=r"'pair' of .*agent_0.*shape \(2,\)"):
        env.rollout(3)

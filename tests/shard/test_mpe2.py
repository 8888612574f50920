"""Batched mpe2 gives the plain path's bytes through the vector env, whatever is done to a copy."""

import gc
from functools import partial

import numpy as np
import pytest
from mpe2 import simple_spread_v4, simple_tag_v4
from mpe2._mpe_utils.core import World
from mpe2.simple_spread.simple_spread import Scenario

import supersuit_next as sn
from supersuit_next._fast.mpe2 import family, physics, sight
from supersuit_next._shard.parallel import ParallelSimulator
from tests.fast.mpe2.test_scenarios import MODULES
from tests.reference import MODES, assert_bytes, compare

spread = partial(simple_spread_v4.parallel_env, max_cycles=7)


def count_worlds():
    gc.collect()
    return sum(World in type(each).__mro__ for each in gc.get_objects())


class Pair:
    """A default vector env beside one on the plain path. Each call is held equal on the two."""

    def __init__(self, source, copies=3, constructor=sn.make_vec, **options):
        self.ours = constructor(source, copies, **options)
        options = {k: v for k, v in options.items() if k not in ("num_workers", "backend")}
        self.plain = constructor(source, copies, direct=False, **options)
        self.plain.action_space.seed(0)
        self.both(lambda envs: envs.reset(seed=0))

    def both(self, do):
        assert_bytes(do(self.ours), do(self.plain))

    def play(self, steps=10):
        for _ in range(steps):
            actions = self.plain.action_space.sample()
            self.both(lambda envs, actions=actions: envs.step(actions))
        return self.ours.stepping


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_every_scenario_with_every_option(name, continuous):
    source = partial(MODULES[name].parallel_env, max_cycles=4, continuous_actions=continuous)
    constructor = sn.make_teams if continuous else sn.make_vec
    options = {"pad": True, "agent_id": True, "with_state": True, "autoreset_mode": "SameStep"}
    pair = Pair(source, 2, constructor, **options)
    assert pair.play(9).path == "batched"
    pair.both(lambda envs: (envs.state(), envs.final_state(), continuous or envs.action_masks()))


@pytest.mark.parametrize("mode", MODES)
def test_games_that_end_apart_equal_a_plain_loop(backend, mode):
    def lenient():
        env = spread(N=2, terminate_on_success=True)
        env.unwrapped.scenario.CAPTURE_RADIUS = 0.8
        return env

    with sn.make_vec(lenient, 6, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, lenient, 30)
        assert envs.stepping.path == "batched"
    assert len({game.games for game in games}) > 1


def test_copies_whose_arguments_differ_and_one_that_cannot_be_batched():
    kwargs = [{"local_ratio": 0.1}, {"max_cycles": 3}, {"benchmark_data": True}] * 2
    stepping = Pair(spread, 6, env_kwargs=kwargs).play()
    assert stepping.by_copy == ("batched", "batched", "direct") * 2
    assert stepping.path == "mixed" and "benchmark_data" in stepping.reason


def test_first_ready_stepping_and_frames(backend):
    pair = Pair(partial(spread, render_mode="rgb_array"), **backend)
    for copy in [0, 2, 2, 1, 2, 2, 2, 2, 2, 2, 0]:
        pair.both(lambda e, c=copy: (e.send([1, 2, 4], 3 * c + np.arange(3)), e.recv()))
    pair.both(lambda envs: envs.render())
    assert pair.play(2).path == "batched"
    pair.ours.close()


def test_set_attr_and_call_count_in_mid_game(backend):
    pair = Pair(spread, **backend)
    pair.play(2)
    pair.both(lambda envs: envs.get_attr("steps"))
    pair.both(lambda envs: envs.set_attr("max_cycles", 4, copies=1))
    pair.both(lambda envs: envs.call("observe", "agent_1"))
    pair.both(lambda envs: envs.call("_seed", 5, copies=2))
    assert pair.play(20).path == "batched"
    pair.ours.close()


@pytest.mark.parametrize("source", [spread, lambda **kw: spread(**kw)], ids=["shared", "own"])
def test_reading_and_setting_numbers_builds_no_instance_and_releases_no_copy(source, monkeypatch):
    pair = Pair(source, 4, env_kwargs={"render_mode": "rgb_array"})
    before, released = count_worlds(), []
    monkeypatch.setattr(ParallelSimulator, "resume", lambda *args: released.append(args))
    for name, values in [
        ("max_cycles", [3, 4, 5, 6.5]),
        ("local_ratio", [0.1, 1, None, np.float64(0.7)]),
        ("steps", [0, 1, 2, 3]),
        ("dynamic_rescaling", [False, True] * 2),
        ("original_cam_range", [1.0, 2.0, 3.0, 4.0]),
    ]:
        pair.both(lambda envs, n=name, v=values: envs.set_attr(n, v, per_copy=True))
        for _ in range(3):
            for read in (name, "steps", "max_cycles", "agents", "rewards", "render_mode"):
                assert pair.ours.get_attr(read) == pair.plain.get_attr(read)
            pair.play(1)
        pair.both(lambda envs: envs.call("render", copies=2))
    with pytest.raises(AttributeError, match="max_cycles"):
        pair.ours.get_attr("max_cycle")
    assert count_worlds() == before and not released


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [("benchmark_data", True, "benchmark_data"), ("local_ratio", np.float32(0.3), "local_ratio")],
)
def test_a_number_that_no_batch_can_honour_releases_the_copy_with_its_others(name, value, reason):
    pair = Pair(spread)
    pair.play(2)
    pair.both(lambda envs: envs.set_attr("max_cycles", 4, copies=[0, 1]))
    pair.both(lambda envs: envs.set_attr(name, value, copies=1))
    stepping = pair.play()
    assert stepping.by_copy == ("batched", "direct", "batched") and reason in stepping.reason
    assert pair.ours.get_attr("max_cycles") == (4, 4, 7)


@pytest.mark.parametrize("steps", [np.inf, -np.inf, np.nan, 1.5, 2**70, True, np.uint8(2)])
def test_a_count_of_steps_of_any_kind_counts(steps):
    pair = Pair(spread)
    pair.play(2)
    pair.both(lambda envs: envs.set_attr("steps", steps, copies=1))
    assert pair.play().by_copy[0] == "batched"


def test_numbers_that_were_set_come_back_with_a_load_and_build_no_instance():
    pair = Pair(spread, resumable=True)
    pair.both(lambda envs: envs.set_attr("max_cycles", [4, 5, 6], per_copy=True))
    pair.play(8)
    pair.both(lambda envs: envs.set_attr("local_ratio", 0.9))
    pair.play(1)
    state, before = pair.ours.state_dict(), count_worlds()
    loaded = sn.make_vec(spread, 3, resumable=True)
    loaded.load_state_dict(state)
    pair.ours, _kept = loaded, pair.ours
    assert pair.play().path == "batched" and count_worlds() - before == 1


def test_numbers_that_were_set_come_back_with_a_restart_and_build_no_instance(monkeypatch):
    with sn.make_vec(spread, 8, on_failure="restart") as envs:
        envs.reset(seed=0)
        envs.set_attr("max_cycles", range(2, 10), per_copy=True)
        before = count_worlds()
        with monkeypatch.context() as patch:
            patch.setattr(physics.Physics, "advance", None)
            assert envs.step([0] * 24)[4]["restarted"].all()
        envs.step([0] * 24)
        assert envs.get_attr("max_cycles") == tuple(range(2, 10))
        assert count_worlds() <= before + 1


def test_a_number_that_is_set_before_the_first_reset_outlasts_a_change_of_rules():
    with sn.make_vec(spread, 2) as envs:
        envs.set_attr("max_cycles", 1, copies=1)
        envs.set_autoreset_options({})
        envs.reset(seed=0)
        assert envs.step([0] * 6)[3].tolist() == [False] * 3 + [True] * 3


def keep_the_worlds_dict(raw):
    settings = vars(raw.world)
    return lambda: settings.update(damping=0.9)


def keep_the_envs_dict(raw):
    settings = vars(raw)
    return lambda: settings.update(local_ratio=0.9)


def keep_the_array_behind_a_position(raw):
    places = np.ones((3, 2))
    raw.world.landmarks[0].state.p_pos = places[0]
    return lambda: places.fill(0)


def keep_the_buffer_behind_a_position(raw):
    memory = bytearray(16)
    raw.world.landmarks[0].state.p_pos = np.frombuffer(memory)
    return lambda: np.frombuffer(memory).fill(1)


@pytest.mark.parametrize(
    "keep",
    [
        keep_the_worlds_dict,
        keep_the_envs_dict,
        keep_the_array_behind_a_position,
        keep_the_buffer_behind_a_position,
    ],
)
def test_a_late_edit_through_a_kept_part_counts(keep):
    pair = Pair(partial(spread, max_cycles=12), 1)
    edits = [keep(envs.get_attr("unwrapped")[0]) for envs in (pair.ours, pair.plain)]
    assert "refers to" in pair.play(5).reason
    while edits:
        edits.pop()()
    assert pair.play().path == "batched"


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_no_scenario_seems_held_when_it_is_not(name, continuous):
    with sn.make_teams(MODULES[name], 1, env_kwargs={"continuous_actions": continuous}) as envs:
        envs.reset(seed=0)
        envs.call("state")
        envs.step(envs.action_space.sample())
        assert envs.stepping.path == "batched"


def test_a_world_from_get_attr_is_current_and_its_edits_count_until_it_is_let_go():
    pair = Pair(spread)
    worlds = {envs: envs.get_attr("world", 1)[0] for envs in (pair.ours, pair.plain)}
    positions = {envs: world.agents[0].state.p_pos for envs, world in worlds.items()}
    stepping = pair.play(4)
    assert stepping.by_copy == ("batched", "direct", "batched") and "refers to" in stepping.reason
    pair.both(lambda envs: worlds[envs].agents[2].state.p_vel)
    pair.both(lambda envs: setattr(worlds[envs].agents[1], "size", 0.7))
    worlds.clear()
    assert pair.play(1).path == "mixed"
    pair.both(lambda envs: positions[envs].fill(0.25))
    positions.clear()
    assert pair.play().path == "batched"


def test_a_copy_comes_back_to_the_batch_by_itself(monkeypatch):
    pair, calls = Pair(spread), []
    pair.play(1)
    pair.ours.call("state")
    advance = physics.Physics.advance
    monkeypatch.setattr(
        physics.Physics, "advance", lambda s, p, *a: (calls.append(p.shape[-1]), advance(s, p, *a))
    )
    pair.play(5)
    assert calls == [3, 3, 3]  # after two steps as instances


def test_an_interrupt_while_a_copy_leaves_its_batch(monkeypatch):
    def interrupted(*args, resume=ParallelSimulator.resume):
        resume(*args)
        raise KeyboardInterrupt

    pair = Pair(spread)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ParallelSimulator, "resume", interrupted)
        pair.ours.get_attr("world", 1)
    pair.both(lambda envs: envs.reset(seed=1))
    pair.play(2)
    pair.both(lambda envs: envs.get_attr("steps"))
    assert pair.play().path == "batched"


def test_an_instance_that_the_factorys_caller_kept():
    kept = []
    pair = Pair(lambda: kept.append(spread()) or kept[-1], 1)
    assert pair.play(3).path == "direct"
    assert_bytes(kept[0].state(), kept[1].state())
    for env in kept:
        env.unwrapped.world.damping = 0.5
    pair.play()


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda raw: setattr(raw.world.agents[0], "max_speed", 0.1), None),
        (lambda raw: setattr(raw.world.landmarks[0], "collide", True), None),
        (lambda raw: raw.reset(seed=9), None),
        (lambda raw: setattr(raw.world.landmarks[0], "movable", True), "movable"),
        (lambda raw: setattr(raw.scenario, "reward", lambda agent, world: 1.0), "`reward`"),
    ],
)
def test_an_edit_in_the_factory(edit, reason):
    def edited():
        env = spread()
        edit(env.unwrapped)
        return env

    stepping = Pair(edited).play()
    assert reason in stepping.reason if reason else stepping.path == "batched"


def test_a_generator_that_the_factory_seeded_goes_on():
    def seeded():
        env = spread()
        env.unwrapped._seed(4)
        return env

    ours, plain = sn.make_vec(seeded), sn.make_vec(seeded, direct=False)
    assert_bytes(ours.reset(seed=[None])[0], plain.reset(seed=[None])[0])


def test_classes_that_are_patched_in_mid_game(monkeypatch):
    pair = Pair(partial(spread, terminate_on_success=True))
    pair.play(2)
    monkeypatch.setattr(Scenario, "CAPTURE_RADIUS", 1.5)
    assert pair.play(3).path == "batched"
    with monkeypatch.context() as patch:
        patch.setattr(Scenario, "reward", lambda self, agent, world: 7.0)
        assert pair.play().reason == "Scenario.reward has been patched"
    assert pair.play().path == "batched"


def test_a_constructor_that_is_patched_later_changes_no_copy(monkeypatch):
    def with_big_agents(*args, make_world=Scenario.make_world, **kwargs):
        world = make_world(*args, **kwargs)
        for agent in world.agents:
            agent.size = 0.6
        return world

    pair = Pair(spread)
    pair.play(2)
    monkeypatch.setattr(Scenario, "make_world", with_big_agents)
    assert "make_world" in pair.play().reason


def test_a_restarted_copy_shares_no_generator_with_the_batch_that_it_joins():
    def rich():
        env = MODULES["collect_treasure"].parallel_env(max_cycles=9)
        for treasure in env.unwrapped.world.landmarks:
            treasure.size = 0.5  # so that many are taken, and come back at random
        return env

    pair = Pair(rich, 2, pad=True, on_failure="restart")
    pair.play(2)
    pair.both(lambda envs: setattr(envs.get_attr("world", 1)[0], "dt", None))
    assert pair.play(20).path == "batched"  # so the broken one was replaced


def test_the_trial_covers_arguments_that_bring_in_other_routines(monkeypatch):
    monkeypatch.setattr(family, "_rounds_alike", {})
    monkeypatch.setattr(sight, "norm", lambda vectors: -physics.norm(vectors))
    assert Pair(spread).play(1).path == "batched"
    assert "rounds" in Pair(partial(spread, num_landmark_neighbors=2)).play(1).reason


def test_a_platform_that_rounds_differently_falls_back(monkeypatch):
    monkeypatch.setattr(family, "_rounds_alike", {})
    monkeypatch.setattr(np, "logaddexp", lambda a, b, f=np.logaddexp: f(a, b) + 1e-12 * np.ndim(b))
    stepping = Pair(spread).play()
    assert stepping.path == "direct" and "rounds" in stepping.reason


def test_a_lost_worker_is_restarted_as_on_the_plain_path():
    import psutil

    results = []
    for direct in (None, False):
        before = set(psutil.Process().children(recursive=True))
        options = {"num_workers": 1, "on_failure": "restart", "direct": direct}
        with sn.make_vec(spread, 2, **options) as envs:
            envs.reset(seed=0)
            envs.set_attr("max_cycles", 5)
            steps = [envs.step([1] * 6) for _ in range(3)]
            new = set(psutil.Process().children(recursive=True)) - before
            max(new, key=lambda process: process.memory_info().rss).kill()
            results.append(steps + [envs.step([2] * 6) for _ in range(12)])
            assert envs.stepping.path == ("plain" if direct is False else "batched")
    assert results[0][3][4]["restarted"].all()
    assert_bytes(*results)


def supersuit_script(library, **options):
    env = library.pad_action_space_v0(library.pad_observations_v0(simple_tag_v4.parallel_env()))
    one = library.pettingzoo_env_to_vec_env_v1(library.agent_indicator_v0(env, type_only=True))
    return library.concat_vec_envs_v1(one, 3, **options)


def test_a_supersuit_script_is_batched_and_gives_supersuits_observations():
    import supersuit

    ours, theirs = supersuit_script(sn), supersuit_script(supersuit)
    assert_bytes(ours.reset(seed=3)[0], theirs.reset(seed=3)[0])
    for actions in np.random.default_rng(0).integers(5, size=(30, 12)):
        assert_bytes(ours.step(actions)[:2], theirs.step(actions)[:2])
    assert ours.vector_env.stepping.path == "batched"


@pytest.mark.parametrize(
    "make",
    [
        lambda: sn.pettingzoo_env_to_vec_env(spread()),
        lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(spread()), 2),
        lambda: sn.ConcatVecEnv([lambda: sn.pettingzoo_env_to_vec_env(spread())] * 2),
        lambda: sn.sb3.make_vec(spread, 2).vector_env,
        lambda: sn.make_teams(simple_tag_v4, 2),
    ],
)
def test_it_is_the_default_through_every_constructor(make):
    assert make().stepping.path == "batched"


@pytest.mark.parametrize(
    "source", [simple_spread_v4, spread, spread(), "mpe/simple_spread-v4"], ids=type
)
def test_copies_that_would_be_equal_get_instances_only_when_they_are_reached(source):
    before = count_worlds()
    envs = sn.sb3.make_vec(source, 100)
    assert len({row.tobytes() for row in envs.reset()}) == 300
    assert not envs.has_attr("nothing") and count_worlds() - before == 1
    assert len({*map(id, envs.get_attr("world", range(9)))}) == 3


def test_stepping_says_why():
    assert sn.make_vec(spread, direct=False).stepping[:2] == ("plain", "direct=False was given")
    stepping = sn.make_vec(lambda: sn.frame_stack_v1(spread())).stepping
    assert stepping.path == "direct" and "cannot see through" in stepping.reason

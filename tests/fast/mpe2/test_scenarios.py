"""The batched mpe2 games give the bytes of mpe2's own `parallel_env`."""

import copy
from collections import Counter

import numpy as np
import pytest
from gymnasium.spaces import Box
from mpe2.all_modules import mpe_environments
from scipy.optimize import linear_sum_assignment

from supersuit_next._fast.mpe2.assignment import matched_costs
from supersuit_next._fast.mpe2.catalog import build, signature, unsupported

MODULES = {key[4:].rsplit("_v", 1)[0]: module for key, module in mpe_environments.items()}
SIGHTED = ["simple_spread", "simple_tag", "simple_adversary", "simple_push"]
SIGHTED += ["simple_world_comm", "collect_treasure"]
SIGHTS = [
    {"num_agent_neighbors": 1, "num_landmark_neighbors": 1},
    {"num_agent_neighbors": 9, "num_landmark_neighbors": 9, "radius": 1.0},
    {"radius": 0.8},
    {"knn_mode": "masked"},
    {"knn_mode": "masked", "num_agent_neighbors": 2, "num_landmark_neighbors": 1, "radius": 1.2},
]
ARGUMENTS = [(name, sight) for name in SIGHTED for sight in SIGHTS] + [
    ("simple_spread", {"N": 1, "num_agent_neighbors": 2}),
    ("simple_spread", {"N": 9, "local_ratio": 0.3}),
    ("simple_spread", {"curriculum": True, "local_ratio": 1}),
    ("simple_tag", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 0, "radius": 1}),
    ("simple_tag", {"num_good": 2, "curriculum": True}),
    ("simple_tag", {"num_good": 0}),
    ("simple_tag", {"num_good": 2, "num_adversaries": 0}),
    ("simple_adversary", {"N": 1}),
    ("simple_adversary", {"N": 4}),
    ("simple_reference", {"local_ratio": 0.2}),
    ("simple_world_comm", {"num_good": 1, "num_adversaries": 1, "num_forests": 0}),
    ("simple_world_comm", {"num_good": 3, "num_obstacles": 0, "num_food": 3, "num_forests": 4}),
    ("collect_treasure", {"num_collectors": 1, "num_deposits": 1, "num_treasures": 1}),
    ("collect_treasure", {"num_collectors": 9, "num_deposits": 3, "num_treasures": 2}),
    *((name, {"N": n}) for name in ("simple_formation", "simple_line") for n in (1, 6, 9)),
]
both_action_kinds = pytest.mark.parametrize("continuous", [False, True])
every_scenario = pytest.mark.parametrize("name", MODULES)


def make(name, edit=None, **kwargs):
    env = MODULES[name].parallel_env(**kwargs)
    if edit:
        edit(env.unwrapped)
    return env


def assert_same(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.tobytes() == theirs.tobytes(), (ours, theirs)


def snapshot(raw):
    """Return everything in an instance that a game can change, as comparable values."""
    entities = raw.world.entities

    def plain(value):
        if isinstance(value, np.ndarray):
            return value.dtype, value.tolist()
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if isinstance(value, list):
            return [plain(each) for each in value]
        if any(value is entity for entity in entities):
            return entities.index(value)
        return fields(value) if type(value).__module__.startswith("mpe2") else value

    def fields(owner, skip=()):
        return {key: plain(value) for key, value in vars(owner).items() if key not in skip}

    # After a reset, mpe2's agents still hold the last action of the game before.
    stale = () if raw.steps else ("action",)
    own = fields(raw, ("screen", "game_font", "_skip_agent_selection"))
    return own, [fields(entity, stale) for entity in entities]


class Match:
    """Plays the same games in a batch and in plain envs, and compares all that they return."""

    def __init__(self, name, edit=None, copies=3, seed=0, dtype=np.float32, **kwargs):
        self.make = lambda: make(name, edit, **kwargs)
        self.envs = [self.make() for _ in range(copies)]
        self.batch = build(self.envs[0].unwrapped, copies)
        self.agents = self.batch.possible_agents
        self.rng, self.dtype, self.seen = np.random.default_rng(seed), dtype, Counter()
        self.reset(np.arange(copies), [1000 * seed + index for index in range(copies)])

    def compare(self, copies, result, observations):
        spaces = [self.batch.observation_space(agent) for agent in self.agents]
        alike = all(space == spaces[0] for space in spaces)
        assert isinstance(result.observations, np.ndarray if alike else dict)
        assert result.infos is None
        for index, agent in enumerate(self.agents):
            ours = result.observations[:, index] if alike else result.observations[agent]
            assert_same(ours, [each[agent] for each in observations])
        assert_same(self.batch.state(copies), [self.envs[index].state() for index in copies])

    def reset(self, copies, seeds):
        result = self.batch.reset(copies, seeds, [None] * len(copies))
        plain = [self.envs[i].reset(seed=seed)[0] for i, seed in zip(copies, seeds, strict=True)]
        self.compare(copies, result, plain)

    def random_actions(self, agent, count):
        space = self.batch.action_space(agent)
        if not isinstance(space, Box):
            return self.rng.integers(space.n, size=count)
        actions = self.rng.uniform(-0.4, 1.4, (count, *space.shape)).astype(self.dtype)
        actions[self.rng.random(count) < 0.1] = -0.0
        return actions

    def step(self, copies):
        actions = {agent: self.random_actions(agent, len(copies)) for agent in self.agents}
        spaces = [self.batch.action_space(agent) for agent in self.agents]
        alike = all(space == spaces[0] for space in spaces)
        given = np.stack(list(actions.values()), 1) if alike else actions
        kept = copy.deepcopy(given)
        result = self.batch.step(copies, given)
        np.testing.assert_equal(given, kept)
        plain = [
            self.envs[index].step({agent: each[row] for agent, each in actions.items()})
            for row, index in enumerate(copies)
        ]
        observations, *rest, infos = zip(*plain, strict=True)
        rewards, terminated, truncated = (
            np.array([[each[agent] for agent in self.agents] for each in field]) for field in rest
        )
        assert_same(result.rewards, rewards)
        for ours, theirs in ((result.terminated, terminated), (result.truncated, truncated)):
            assert ((False if ours is None else ours) == theirs.T).all()
        assert not any(info for each in infos for info in each.values())
        self.compare(copies, result, observations)
        self.seen.update(terminated=terminated[:, 0].sum(), truncated=truncated[:, 0].sum())
        for index in copies:
            self.tally(self.envs[index].unwrapped)

    def tally(self, raw):
        for agent in raw.world.agents:
            speed = np.hypot(*agent.state.p_vel)
            self.seen["limited"] += bool(agent.max_speed and np.isclose(speed, agent.max_speed))
            self.seen["strayed"] += np.abs(agent.state.p_pos).max() > 1
            for other in raw.world.entities:
                gap = np.hypot(*(agent.state.p_pos - other.state.p_pos)) - agent.size - other.size
                if gap < 0 and other is not agent:
                    self.seen["contact" if agent.collide and other.collide else other.name[:4]] += 1
        self.seen["collected"] += bool(getattr(raw.scenario, "_cached_global_collecting", 0))
        self.seen["delivered"] += bool(getattr(raw.scenario, "_cached_global_deposit", 0))

    def play(self, steps, after=lambda: None):
        """Step all copies or some, and reset those that finish without a seed."""
        for _ in range(steps):
            copies = np.arange(len(self.envs))
            if self.rng.random() < 0.3:
                copies = np.sort(self.rng.permutation(copies)[: self.rng.integers(len(copies)) + 1])
            self.step(copies)
            after()
            over = np.flatnonzero([not env.agents for env in self.envs])
            if len(over):
                self.reset(over, [None] * len(over))
                after()
        return self.seen

    def reach_in(self, edit):
        for index, env in enumerate(self.envs):
            edit(env.unwrapped)
            assert self.batch.load(index, unshared(env.unwrapped)) is None


def unshared(raw):
    """Return a stand-in for `raw` with generators of its own, so that the oracle stays apart."""
    twin = object.__new__(type(raw))
    vars(twin).update(vars(raw))
    twin.world, twin.np_random = copy.deepcopy((raw.world, raw.np_random))
    return twin


def setting(path, value):
    def edit(raw):
        *route, name = path.split(".")
        for key in route:
            raw = raw[int(key)] if key.isdigit() else getattr(raw, key)
        setattr(raw, name, value)

    return edit


def crowd(raw):
    for entity in raw.world.entities:
        entity.size = 2 * entity.size + 0.1


@every_scenario
@both_action_kinds
def test_whole_games(name, continuous):
    assert Match(name, continuous_actions=continuous).play(62)["truncated"] >= 3


@pytest.mark.parametrize(("name", "kwargs"), ARGUMENTS, ids=str)
@both_action_kinds
def test_arguments(name, kwargs, continuous):
    match = Match(name, crowd, 2, continuous_actions=continuous, max_cycles=5, **kwargs)
    assert match.play(9)["truncated"]


@every_scenario
def test_one_copy_with_float64_actions(name):
    assert Match(name, None, 1, 0, np.float64, continuous_actions=True).play(27)["truncated"]


@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("simple_spread", ["contact"]),
        ("simple_push", ["contact"]),
        ("simple_line", ["contact"]),
        ("simple_tag", ["contact", "limited", "strayed"]),
        ("simple_world_comm", ["contact", "limited", "strayed", "food", "fore"]),
        ("collect_treasure", ["collected", "delivered", "coll"]),
    ],
)
def test_crowded_games(name, events):
    seen = Match(name, crowd, max_cycles=15).play(40)
    assert all(seen[event] for event in events), seen


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("simple_spread", setting("scenario.CAPTURE_RADIUS", 0.8)),
        ("simple_formation", setting("scenario.DIST_THRESHOLD", 0.8)),
        ("simple_line", setting("scenario.DIST_THRESHOLD", 0.8)),
        ("simple_tag", crowd),
    ],
)
def test_early_endings(name, edit):
    seen = Match(name, edit, terminate_on_success=True, max_cycles=3).play(40)
    assert seen["terminated"] and seen["truncated"]


@every_scenario
@both_action_kinds
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:mpe2")  # two things in one place
def test_edited_constants_are_honoured(name, continuous):
    def edit(raw):
        world = raw.world
        raw.max_cycles, raw.local_ratio = 7, 0.3
        world.dt, world.damping, world.contact_force, world.contact_margin = 0.13, 0.1, 70, 0.02
        for index, entity in enumerate(world.entities):
            entity.size, entity.collide = 0.1 + 0.03 * index, index != 2
            entity.initial_mass, entity.accel = 0.7 + index / 3, 3.3 + index
            entity.max_speed = 0.3 if index % 2 else None
            entity.respawn_prob = 0.4
        for constant in ("TARGET_RADIUS", "TOTAL_SEP"):
            setattr(raw.scenario, constant, 0.9)

    assert signature(make(name, edit).unwrapped) != signature(make(name).unwrapped)
    assert Match(name, edit, 2, continuous_actions=continuous).play(16)["truncated"]


@every_scenario
def test_no_edit_to_a_number_or_flag_is_ignored(name):
    """Each one changes the signature, or is refused by `load`, or leaves the games equal."""
    match = Match(name, copies=1, max_cycles=2)
    raw = match.envs[0].unwrapped
    before = signature(raw)
    for owner in (raw, raw.scenario, raw.world, raw.world.agents[-1], raw.world.landmarks[-1]):
        constants = [key for key in dir(type(owner)) if key.isupper()]
        for key in [*vars(owner), *constants]:
            value = getattr(owner, key)
            if isinstance(value, bool | int | float) or (value is None and key != "render_mode"):
                setattr(owner, key, not value if isinstance(value, bool) else (value or 0) + 1)
                if signature(raw) == before and match.batch.load(0, unshared(raw)) is None:
                    assert match.batch.load_settings(0, raw) is None
                    match.play(2)
                setattr(owner, key, value)
                match.batch.load_settings(0, raw)
                match.reset(np.arange(1), [0])


@every_scenario
@both_action_kinds
def test_a_stored_game_is_the_plain_one(name, continuous):
    match = Match(name, crowd, 2, continuous_actions=continuous, max_cycles=4)
    other, raw = match.make().unwrapped, match.envs[1].unwrapped
    before = signature(raw)

    def check():
        match.batch.store(1, other)
        assert snapshot(other) == snapshot(raw)
        assert signature(other) == signature(raw) == before
        second = build(other, 1)
        assert second.load(0, raw) is None
        second.store(0, other)
        assert snapshot(other) == snapshot(raw)

    match.play(7, check)


@every_scenario
def test_a_stored_game_renders_and_carries_on(name):
    match = Match(name, crowd, 1, max_cycles=6, render_mode="rgb_array")
    match.play(9)
    heir = match.make()
    heir.reset(seed=99)
    match.batch.store(0, heir.unwrapped)
    assert_same(heir.render(), match.envs[0].render())
    assert heir.unwrapped.np_random is match.batch.rngs[0]
    match.envs[0] = heir
    match.reach_in(lambda raw: None)
    assert match.play(9)["truncated"] == 3


@every_scenario
def test_an_instance_that_was_never_reset_lends_its_generator(name):
    match = Match(name, copies=1)
    match.envs[0] = match.make()
    match.reach_in(setting("np_random", np.random.Generator(np.random.Philox(5))))
    match.reset(np.arange(1), [None])
    match.play(3)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [(name, {}) for name in MODULES] + [(name, {"radius": 0.5}) for name in SIGHTED],
    ids=str,
)
def test_reaching_in_to_set_up_ties(name, kwargs):
    match = Match(name, copies=2, **kwargs)

    def arrange(raw):
        cells = match.rng.permutation(25)
        for entity, cell in zip(raw.world.entities, cells, strict=False):
            entity.state.p_pos = np.array(divmod(cell, 5)) / 4
            entity.state.p_vel = np.zeros(2)
        for treasure in raw.world.landmarks:
            treasure.alive = bool(match.rng.random() < 0.7)
        raw.world.agents[0].state.c = np.full(raw.world.dim_c, 0.3)
        raw.steps = 11

    for _ in range(4):
        match.reach_in(arrange)
        assert_same(match.batch.state(np.arange(2)), [env.state() for env in match.envs])
        match.play(1)


@pytest.mark.parametrize("size", [1, 2, 4, 6, 8])
def test_tied_matchings_fall_as_in_scipy(size):
    costs = np.random.default_rng(size).integers(1, 5, (300, size, size)) / 10
    assert_same(matched_costs(costs), [each[linear_sum_assignment(each)] for each in costs])


def add_wall(raw):
    raw.world.landmarks += raw.scenario.set_boundaries(raw.world)


def add_landmark(raw):
    raw.world.landmarks.append(copy.deepcopy(raw.world.landmarks[0]))


def subclass_scenario(raw):
    raw.scenario.__class__ = type("Mine", (type(raw.scenario),), {"__module__": __name__})


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("simple", setting("benchmark_data", True), "benchmark_data"),
        ("simple", setting("render_mode", "human"), "human"),
        ("simple", setting("world.agents.0.u_noise", 0.1), "noise"),
        ("simple", setting("world.agents.0.action_callback", print), "scripted"),
        ("simple", setting("world.agents.0.movable", False), "movable"),
        ("simple", setting("world.agents.0.silent", False), "silent"),
        ("simple", setting("world.agents.0.name", "x"), "renamed"),
        ("simple", setting("world.landmarks.0.movable", True), "movable"),
        ("simple", setting("world.damping", np.float32(0.25)), "damping"),
        ("simple", setting("world.agents.0.size", np.ones(2)), "size"),
        ("simple", setting("world.step", print), "patched methods: step"),
        ("simple", setting("scenario.reward", print), "patched methods: reward"),
        ("simple", setting("observe", print), "patched methods: observe"),
        ("simple", setting("action_spaces", {"agent_0": Box(-1, 1, (5,))}), "action space"),
        ("simple", subclass_scenario, "custom Mine"),
        ("simple", add_landmark, "added"),
        ("simple_spread", add_landmark, "no longer fit"),
        ("simple_tag", setting("world.agents.1.adversary", False), "adversary"),
        ("simple_tag", setting("scenario.curriculum", True), "curriculum"),
        ("simple_world_comm", add_wall, "walls"),
        ("collect_treasure", setting("world.agents.7.d_i", 0), "one deposit"),
    ],
)
def test_unsupported(name, edit, reason):
    raw = make(name, edit).unwrapped
    assert reason in unsupported(raw)
    assert signature(raw) not in {signature(make(name).unwrapped)}
    with pytest.raises(ValueError, match=reason):
        build(raw, 1)


def share_position(raw):
    raw.world.agents[0].state.p_pos = raw.world.landmarks[0].state.p_pos


def coincide(raw):
    raw.world.agents[0].state.p_pos = raw.world.agents[1].state.p_pos.copy()


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (share_position, "share a position"),
        (coincide, "same centre"),
        (setting("world.agents.0.state.p_pos", np.zeros(2, np.float32)), "float64"),
        (setting("world.agents.0.state.p_vel", np.full(2, np.nan)), "finite"),
        (setting("world.landmarks.0.color", np.ones(3)), "color"),
        (setting("world.agents.1.goal_a", None), "goal_a"),
        (setting("world.agents.0.goal_a", None), "cannot be read"),
        (lambda raw: raw.terminations.update(agent_0=True), "terminations"),
        (lambda raw: raw.infos["agent_0"].update(note=1), "infos"),
        (lambda raw: raw.step(0), "agent_selection"),
    ],
)
def test_a_game_that_cannot_be_loaded_changes_nothing(edit, reason):
    match = Match("simple_push", copies=1)
    other = match.make()
    other.reset(seed=7)
    edit(other.unwrapped)
    assert reason in match.batch.load(0, other.unwrapped)
    match.play(2)

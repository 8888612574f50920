"""Envs as other people write them: many agents in one Gymnasium env, ids, and bent rules."""

import sys
import warnings
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.envs.own_envs import RLlibStyle, Scripted, toy
from tests.reference import MODES, assert_same, compare
from tests.toys import Toy


def play(steps, named=False, mode="NextStep", **parts):
    """The results of a reset and some steps of a split `Scripted`, and the env."""
    env = Scripted(named, **parts)
    envs = sn.pettingzoo_env_to_vec_env(env, split_agents=True, autoreset_mode=mode)
    return [envs.reset(seed=0), *(envs.step([2, 3]) for _ in range(steps))], env


def assert_same_run(first, second, steps=25):
    """Two vector envs give the same results. Some games end, and some agents die before that."""
    assert_same(first.reset(seed=0), second.reset(seed=0))
    first.action_space.seed(0)
    ends = np.zeros(2, int)
    for _ in range(steps):
        actions = first.action_space.sample()
        assert_same(found := first.step(actions), second.step(actions))
        ends += found[2].any(), found[3].any()
    assert ends.all()


# split_agents=True


@pytest.mark.parametrize("mode", MODES)
def test_an_env_in_rllibs_style(backend, mode):
    with sn.make_vec(RLlibStyle, 3, split_agents=True, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, toy, 40)
    assert all(map(sum, zip(*((g.games, g.early_deaths, g.births) for g in games), strict=True)))


@pytest.mark.parametrize("declares", ["dicts", "ids"])
def test_the_other_ways_to_declare_agents(declares):
    agents = 11 if declares == "ids" else 3  # agent_10 comes last, whatever the set's order
    with sn.make_vec(partial(RLlibStyle, declares, agents=agents), 2, split_agents=True) as envs:
        assert envs.possible_agents == [f"agent_{i}" for i in range(agents)]
        assert all(game.games for game in compare(envs, partial(toy, agents=agents), 20))


def test_the_other_options_and_clones_work_on_split_agents():
    sizes = {f"agent_{i}": spaces.Box(-1, 1, (i + 1,)) for i in range(3)}
    options = {"pad": True, "agent_id": True, "with_state": True}
    one = sn.pettingzoo_env_to_vec_env(
        RLlibStyle(observation_space=sizes), split_agents=True, **options
    )
    split = sn.concat_vec_envs(one, 2)
    plain = sn.make_vec(partial(toy, observation_space=sizes), 2, **options)
    assert_same_run(split, plain)
    assert_same(split.state(), plain.state())
    teams = sn.make_teams(partial(Scripted, True), 2, split_agents=True)
    assert teams.reset(seed=0)[0]["b"].tolist() == [[50], [50]]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("reward", [1.5, np.float64(1.5), np.array(1.5), np.array([1.5]), [1.5]])
def test_one_reward_and_one_flag_go_to_all(named, reward):
    (*_, last), env = play(3, named, reward=lambda t: reward)
    assert_same(last[:4], ([[3], [53]], [1.5, 1.5], [False, False], [True, True]))
    assert env.actions == ({"a": 2, "b": 3} if named else (2, 3))


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda v: dict(zip("ab", v, strict=True))])
def test_an_agent_that_finishes_first_is_padding_and_gets_a_valid_action(form):
    named = isinstance(form([0, 0]), dict)
    with warnings.catch_warnings(action="error"):  # it is not paid the reward of all either
        (_, *steps), env = play(3, named, terminated=lambda t: form([True, False]))
    assert [step[1].tolist() for step in steps] == [[1, 1], [0, 1], [0, 1]]
    assert [step[2].tolist() for step in steps] == [[True, False], [False] * 2, [False] * 2]
    assert steps[2][3].tolist() == [False, True]
    assert env.actions == form([1, 3]) if named else env.actions == (1, 3)


def test_an_agent_of_a_dict_leaves_and_joins_with_its_observation():
    seen = {1: "b", 2: "ab"}
    (_, left, joined), env = play(2, True, obs=lambda t: {a: [t] for a in seen[t]})
    assert_same(left[:3], ([[0], [1]], [1, 1], [True, False]))
    assert (env.actions, joined[4]["agent_mask"].tolist()) == ({"b": 3}, [True, True])


def test_agents_that_go_unobserved_at_the_time_limit_have_terminated():
    class ObservesNobodyAtTheEnd(Scripted):
        def observe(self):
            observations = super().observe()
            return {} if self.t == 3 else observations

    envs = sn.make_vec(partial(ObservesNobodyAtTheEnd, True), split_agents=True)
    envs.reset(seed=0)
    *_, last = [envs.step([1, 1]) for _ in range(3)]
    assert_same(last[:4], ([[0], [0]], [1, 1], [True] * 2, [True] * 2))


def test_an_agent_that_is_truncated_by_name_needs_a_last_observation():
    flags = {"terminated": lambda t: {}, "truncated": lambda t: {"a": True}}
    with pytest.raises(ValueError, match=r"agent 'a'.*a last one for each that is truncated"):
        play(1, True, obs=lambda t: {"b": [1]}, **flags)


@pytest.mark.parametrize("named", [False, True])
def test_none_stands_for_no_last_observation_and_for_no_reward(named):
    def each(*values):
        return lambda t: dict(zip("ab", values, strict=True)) if named else values

    parts = {"obs": each(None, [7]), "reward": each(None, 2), "terminated": each(True, False)}
    (_, *steps), _ = play(2, named, **parts)
    assert_same(steps[0][:3], ([[0], [7]], [0, 2], [True, False]))
    assert steps[1][4]["agent_mask"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("ids", "rows"),
    [({"c", "a"}, "cba"), ({"a", "b", "c", "d"}, "cba"), ({"a", "b", "c"}, "abc"), (set(), "cba")],
)
def test_possible_agents_outrank_agent_ids_unless_rllib_may_have_copied_them(ids, rows):
    env = RLlibStyle(agents="cba")
    env._agent_ids = ids
    assert sn.make_vec(lambda: env, split_agents=True).possible_agents == list(rows)


@pytest.mark.parametrize(
    ("named", "info", "expected"),
    [
        (False, {"speed": (4, 5)}, [{"speed": (4, 5)}] * 2),
        (False, [{"x": 1}, {"x": 2}], [{"x": 1}, {"x": 2}]),
        (False, {"agent_1": {"x": 2}, "agent_0": {"x": 1}}, [{"x": 1}, {"x": 2}]),
        (False, {"foe": {"x": 1}, "agent_0": {"x": 2}}, None),  # its agent_0 is our agent_1
        (True, {"b": {"x": 2}, "t": 7}, [{"t": 7}, {"x": 2, "t": 7}]),
        (True, {"__common__": {"t": 7}}, None),
    ],
)
def test_infos_are_kept(named, info, expected):
    for *_, infos in play(1, named, info=lambda t: info)[0]:
        del infos["agent_mask"], infos["_agent_mask"]
        wanted = [{**each, "episode_seed": 0} for each in expected or [info] * 2]
        assert sn.unbatch_infos(infos, 2) == wanted


def test_a_mask_per_agent_in_the_info():
    masks = np.array([[1, 0, 0], [0, 1, 1]], bool)
    envs = sn.make_vec(partial(Scripted, info=lambda t: {"action_mask": masks}), split_agents=True)
    envs.reset(seed=0)
    assert_same(envs.action_masks(), masks)


@pytest.mark.parametrize(
    ("named", "parts", "message"),
    [
        (False, {"reward": [1, 2, 3]}, "rewards as a sequence of 2"),
        (False, {"reward": {0: 1, 1: 2}}, "rewards as a sequence of 2"),
        (False, {"obs": [[1]]}, "observations as a sequence of 2"),
        (False, {"terminated": [False] * 3}, "flags as a sequence of 2"),
        (True, {"reward": [1, 2]}, "rewards as a dict by agent"),
        (True, {"reward": {"a": 1, "c": 2}}, "agent 'c' is in the rewards"),
        (True, {"obs": [[1], [2]]}, "observations as a dict by agent"),
    ],
)
def test_results_that_cannot_be_split_are_refused(named, parts, message):
    with pytest.raises(sn.VecEnvError, match=f"Copy 0.*{message}"):
        play(1, named, **{name: lambda t, part=part: part for name, part in parts.items()})


def test_spaces_that_cannot_be_split_are_refused():
    uneven = Scripted()
    uneven.action_space = spaces.Tuple([spaces.Discrete(2)] * 3)
    for env in ("CartPole-v1", uneven):
        with pytest.raises(ValueError, match="an entry per agent in both spaces"):
            sn.make_vec(env, split_agents=True)


@pytest.mark.parametrize(
    "make",
    [
        partial(Scripted, reward=lambda t: [1, 2]),
        partial(Scripted, True, reward=lambda t: {"a": 1, "b": 2}),
        partial(Scripted, terminated=lambda t: (False, False)),
        partial(Scripted, True, truncated=lambda t: {"__all__": False}),
        partial(RLlibStyle, lives=None),
        partial(RLlibStyle, "dicts", lives=None),
        partial(RLlibStyle, "ids", lives=None),
    ],
)
def test_without_the_option_the_error_names_it(make):
    def run(**options):
        envs = sn.make_vec(make, **options)
        envs.reset(seed=0)
        return envs.step(envs.action_space.sample())

    with pytest.raises(ValueError, match="split_agents=True"):
        run()
    assert len(run(split_agents=True)[1]) > 1


def test_without_the_option_one_reward_is_one_row_as_before():
    envs = sn.make_vec(Scripted, 3)
    assert_same(envs.reset(seed=0)[0], ([[0]] * 3, [[50]] * 3))
    assert envs.step(envs.action_space.sample())[1].tolist() == [1] * 3


# Ids


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An unimported module, which registers two versions of an env."""
    line = "gymnasium.register('own/Game-v{0}', 'tests.envs.own_envs:Scripted', kwargs={1})\n"
    lines = line.format(1, {"named": False}) + line.format(10, {"named": True})
    (tmp_path / "own_games.py").write_text(f"import gymnasium\n{lines}")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    del sys.modules["own_games"], gymnasium.registry["own/Game-v1"]
    del gymnasium.registry["own/Game-v10"]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_ids_that_gymnasium_takes(backend, package):
    with pytest.raises(ValueError, match='as in "package:own/Game-v1"'):
        sn.make_vec("own/Game-v1")
    with sn.make_vec("own_games:own/Game-v1", 2, split_agents=True, **backend) as envs:
        assert envs.possible_agents == ["agent_0", "agent_1"]
    for latest in ("own/Game", "own_games:own/Game"):
        assert sn.make_vec(latest, split_agents=True).possible_agents == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_module:Game-v0", "module that could not be imported"),
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("CartPole-v9", "v9"),
        ("not an id", "No parallel env is registered"),
        ("", "No parallel env is registered"),
    ],
)
def test_a_bad_id_says_why(name, message):
    with pytest.raises(sn.VecEnvError, match=message):
        sn.make_vec(name)


# Parallel envs that bend the rules


class WithAll(Toy):
    """Has RLlib's `"__all__"` wherever it can, and sets both flags however the game ends."""

    def __init__(self, listed=False):
        super().__init__(length=(4, 8), lives="random")
        self.listed = listed
        self.possible_agents = [*self.possible_agents, *["__all__"] * listed]

    def _inside(self, method, *args):
        names, self.possible_agents = self.possible_agents, self.possible_agents[:3]
        self.agents = [agent for agent in self.agents if agent != "__all__"]
        result = method(*args)
        over, self.possible_agents = not self.agents, names
        self.agents += ["__all__"] * (self.listed and not over)
        return result, over

    def reset(self, seed=None, options=None):
        return self._inside(super().reset, seed, options)[0]

    def step(self, actions):
        (*parts, infos), over = self._inside(super().step, actions)
        extras = ("everything", sum(parts[1].values()), over, over)
        return *({**p, "__all__": each} for p, each in zip(parts, extras, strict=True)), infos


class Sequenced(Toy):
    """Keeps its lists of agents in another kind of sequence."""

    def __init__(self, kind):
        super().__init__(range(3), length=(4, 8), lives="random")
        self.kind, self.possible_agents = kind, kind(self.possible_agents)

    def _inside(self, method, *args):
        self.possible_agents, self.agents = list(self.possible_agents), list(self.agents)
        result = method(*args)
        self.possible_agents, self.agents = self.kind(self.possible_agents), self.kind(self.agents)
        return result

    def reset(self, seed=None, options=None):
        return self._inside(super().reset, seed, options)

    def step(self, actions):
        return self._inside(super().step, actions)


WRAPPED = {
    "bare": lambda env: env,
    "black_death": sn.black_death_v3,
    "frame_skip": partial(sn.frame_skip_v0, num_frames=2, default_action=0),
    "frame_stack": partial(sn.frame_stack_v1, stack_size=2),
    "clip_reward": sn.clip_reward_v0,
    "padding": lambda env: sn.pad_action_space_v0(sn.pad_observations_v0(env)),
    "indicator": lambda env: sn.agent_indicator_v0(env),
}
BENT = {
    "all": (WithAll, 3),
    "all listed": (partial(WithAll, listed=True), 3),
    "tuple": (partial(Sequenced, tuple), range(3)),
    "array": (partial(Sequenced, np.array), range(3)),
    "keys": (partial(Sequenced, lambda names: dict.fromkeys(names).keys()), range(3)),
}


@pytest.mark.parametrize("wrapper", WRAPPED)
@pytest.mark.parametrize("bent", BENT)
def test_all_is_no_agent_and_any_sequence_will_do(bent, wrapper):
    wrap, (make, agents) = WRAPPED[wrapper], BENT[bent]
    options = {"pad": True, "agent_id": True} if wrapper == "bare" else {}
    for each in ({}, options)[: 1 + bool(options)]:
        theirs = sn.make_vec(lambda: wrap(make()), 2, **each)
        assert_same_run(theirs, sn.make_vec(lambda: wrap(toy(agents=agents, info=None)), 2, **each))


@pytest.mark.parametrize("wrapper", ["bare", "black_death", "frame_skip"])
def test_all_alone_ends_a_game(wrapper):
    class OnlyAll(Toy):
        def step(self, actions):
            assert self.t < 3, "a finished game was stepped"
            result = super().step(actions)
            result[3]["__all__"] = self.t == 3
            return result

    envs = sn.make_vec(lambda: WRAPPED[wrapper](OnlyAll(length=99)))
    envs.reset(seed=0)
    *_, last = [envs.step([0] * 3) for _ in range(2 if wrapper == "frame_skip" else 3)]
    assert (last[2].any(), last[3].all()) == (False, True)


class Undeclared(Toy):
    """Has no `state_space`, and no state before a reset."""

    def __init__(self, form=lambda state: state):
        super().__init__()
        del self.state_space
        self.form = form

    def state(self):
        return self.form(super().state())


@pytest.mark.parametrize(
    ("form", "space"),
    [
        (lambda s: s, spaces.Box(-np.inf, np.inf, (2,), np.float64)),
        (lambda s: s.astype(np.float32), spaces.Box(-np.inf, np.inf, (2,))),
        (lambda s: [int(s[0]) and s[0] / 2], spaces.Box(-np.inf, np.inf, (1,), np.float64)),
        (
            lambda s: {"t": (s[:1].astype(np.uint8), s > 1)},
            spaces.Dict(
                t=spaces.Tuple([spaces.Box(0, 255, (1,), np.uint8), spaces.Box(0, 1, (2,), bool)])
            ),
        ),
    ],
)
def test_a_missing_state_space_is_inferred_without_a_reset(form, space):
    env = Undeclared(form)
    envs = sn.pettingzoo_env_to_vec_env(env, with_state=True)
    assert (envs.state_space, env.resets, env.closes) == (space, [], 0)
    envs.reset(seed=0)
    envs.step([1, 2, 3])
    (found,) = gymnasium.vector.utils.iterate(
        gymnasium.vector.utils.batch_space(space), envs.state()
    )
    assert_same(found, env.state())


def test_an_inferred_state_on_workers(workers):
    with sn.make_vec(Undeclared, 2, with_state=True, **workers) as envs:
        envs.reset(seed=0)
        envs.step([0] * 6)
        assert_same(envs.state(), np.stack(envs.call("state")))


def test_a_state_that_is_no_numbers_is_refused():
    with pytest.raises(ValueError, match=r"no state_space.*expected numbers, got 'text'"):
        sn.make_vec(partial(Undeclared, lambda state: "text"), with_state=True)


def test_the_error_for_vector_rewards_shows_how_to_weigh_them():
    class Objectives(Toy):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {agent: np.array([1.0, 10.0]) for agent in rewards}, *rest

    def first_rewards(env):
        envs = sn.pettingzoo_env_to_vec_env(env)
        envs.reset(seed=0)
        return envs.step([0] * 3)[1].tolist()

    with pytest.raises(ValueError, match="several objectives") as error:
        first_rewards(Objectives())
    advice = str(error.value).partition("wrap the env in ")[2].rstrip(".")
    names = {"supersuit_next": sn, "numpy": np, "env": Objectives(), "weights": [2, 0.5]}
    assert first_rewards(eval(advice, names)) == [7] * 3

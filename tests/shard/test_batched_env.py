"""A user's `BatchedEnv` gives the rows that its copies would give one by one."""

import pickle
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import MODES, assert_same, compare, game_seed
from tests.shard.batched_toys import Stacked
from tests.test_docs import script_of
from tests.toys import Toy


def numbers(env, agent):
    return {"t": env.t, "trail": np.array([env.t, len(agent)], np.float32)}


def masked(env, agent):
    return {"action_mask": (np.arange(4) != env.t % 4).astype(np.int8)}


LIVELY = partial(Toy, 4, (3, 9), "random", info=numbers, render_mode="rgb_array")
NESTED = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Box(0, 1, (2, 2))]))
UNEQUAL = partial(
    Toy,
    ["red_0", "blue_0", "red_1"],
    (3, 7),
    "random",
    {"red_0": spaces.Box(-1, 1, (2,)), "blue_0": spaces.Box(-1, 1, (4,))}
    | {"red_1": spaces.Box(-1, 1, (3,))},
    {"red_0": spaces.Discrete(3), "blue_0": spaces.Discrete(5), "red_1": spaces.Discrete(2)},
)


def batch_of(make, **kwargs):
    return partial(Stacked, make=make, **kwargs)


@pytest.mark.parametrize("mode", MODES)
def test_rows_equal_a_plain_loop(backend, mode):
    with sn.make_vec(batch_of(LIVELY), 5, autoreset_mode=mode, **backend) as envs:
        games = compare(envs, LIVELY, 60)
        assert envs.stepping == ("batched", None, ("batched",) * 5)
    assert all(game.games > 2 and game.early_deaths and game.births for game in games)


def test_nested_spaces():
    make = partial(Toy, 2, 4, "random", NESTED, NESTED)
    with sn.make_vec(batch_of(make), 3, autoreset_mode="SameStep") as envs:
        assert all(game.games for game in compare(envs, make, 12))


@pytest.mark.parametrize("make", [UNEQUAL, partial(LIVELY, info=masked)])
@pytest.mark.parametrize("constructor", [sn.make_vec, sn.make_teams])
def test_options_give_what_they_give_single_envs(make, constructor):
    options = {"pad": True, "agent_id": True, "with_state": True, "reseed_episodes": True}
    ours, theirs = (constructor(each, 4, **options) for each in (batch_of(make), make))
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    ended = 0
    for _ in range(30):
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), theirs.step(actions))
        for read in ("action_masks", "state", "final_state"):
            assert_same(getattr(ours, read)(), getattr(theirs, read)())
        ended += ours.game_ended.sum()
    assert ended > 8


def observing(mask, action):
    return partial(Toy, 2, 4, "random", spaces.Dict(x=NESTED, action_mask=mask), action)


BITS = {name: spaces.MultiBinary(n) for name, n in (("agent_0", 2), ("agent_1", 3))}


@pytest.mark.parametrize(
    "make",
    [
        observing(spaces.Tuple(BITS.values()), spaces.MultiDiscrete([2, 3])),
        partial(observing(spaces.MultiBinary(4), spaces.Discrete(4)), info=masked),
        partial(
            Toy,
            2,
            4,
            "random",
            {name: spaces.Dict(action_mask=bits) for name, bits in BITS.items()},
            {name: spaces.Discrete(bits.n) for name, bits in BITS.items()},
        ),
    ],
)
def test_masks_in_the_observations_are_read_as_for_single_envs(make):
    ours, theirs = (sn.make_vec(each, 3, pad=True) for each in (batch_of(make), make))
    assert_same(ours.reset(seed=1), theirs.reset(seed=1))
    theirs.action_space.seed(0)
    illegal = 0
    for actions in (theirs.action_space.sample() for _ in range(9)):
        assert_same(ours.step(actions), theirs.step(actions))
        assert_same(ours.action_masks(), theirs.action_masks())
        illegal += (~ours.action_masks()[:, :2]).sum()
    assert illegal


def test_masks_last_one_result_and_those_of_absent_agents_are_ignored():
    def spoil(method, result):
        masks = np.where(result.in_game[..., None], [1, 0, 0, 1], np.nan)
        return result._replace(action_masks=masks if method == "step" else None)

    envs = sn.make_vec(batch_of(partial(Toy, 2, 5, {"agent_1": (0, 1)}), spoil=spoil), 2)
    envs.reset(seed=0)
    envs.step([0] * 4)
    assert envs.action_masks().sum(axis=1).tolist() == [2, 4, 2, 4]
    envs.reset(options={"reset_mask": np.arange(4) < 2})
    assert envs.action_masks().sum(axis=1).tolist() == [4, 4, 2, 4]


def test_a_mask_that_the_space_does_not_declare_is_refused():
    def spoil(method, result):
        result.observations["action_mask"] = np.zeros((1, 3, 4), bool)
        return result

    envs = sn.make_vec(batch_of(partial(Toy, observation_space=NESTED), spoil=spoil))
    with pytest.raises(ValueError, match="its masks as action_masks"):
        envs.reset()


def test_calling_render_gives_each_copy_its_own_frame():
    ours, theirs = sn.make_vec(batch_of(LIVELY), 3), sn.make_vec(LIVELY, 3)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    assert_same(ours.call("render"), theirs.call("render"))
    assert_same(ours.call("render", copies=2), theirs.call("render", copies=2))
    assert len({frame.tobytes() for frame in ours.call("render")}) == 3


def test_a_mock_is_an_ordinary_factory():
    factory = Mock(side_effect=Toy)
    assert sn.make_vec(factory, 2).stepping.path == "plain" and factory.call_count == 2


def test_simulators_must_agree_on_lockstep():
    with pytest.raises(ValueError, match="differs from copy 0 in its lockstep"):
        sn.make_vec([Stacked, type("Together", (Stacked,), {"lockstep": True})])


def test_frames_first_ready_stepping_and_evaluate():
    ours, theirs = sn.make_vec(batch_of(LIVELY), 3), sn.make_vec(LIVELY, 3)
    results = []
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.send([1] * 4, [4, 5, 6, 7])
        stepped = envs.recv(), envs.render()
        scores = sn.evaluate(envs, lambda obs: np.ones(len(obs), int), 7, seed=3)
        results.append((stepped, scores.returns))
    assert_same(*results)


def test_all_the_copies_of_a_worker_go_into_one_call_and_share_one_object(backend):
    with sn.make_vec(Stacked, 6, **backend) as envs:
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
        assert envs.get_attr("calls") == ([3 if envs.num_workers else 6],) * 6
        envs.set_attr("level", 4)
        assert len(set(envs.call("promote"))) == max(envs.num_workers, 1)
        with pytest.raises(ValueError, match="Leave out copies="):
            envs.call("promote", copies=0)
        with pytest.raises(ValueError, match="Leave out copies="):
            envs.set_attr("level", range(6), per_copy=True)
        assert envs.get_attr("level") == (5,) * 6


def test_an_instance_serves_in_this_process_and_is_closed_once():
    batch = Stacked(3)
    with sn.make_vec(batch) as envs:
        assert all(game.games for game in compare(envs, Toy, 8))
    assert batch.closes == 1
    for arguments in ({"num_workers": 2}, {"num_copies": 2}, {"on_failure": "restart"}):
        with pytest.raises(TypeError, match="Pass its class"):
            sn.make_vec(batch, **arguments)
    with pytest.raises(TypeError, match="can be cloned"):
        pickle.dumps(sn.make_vec(Stacked))


def test_each_copy_may_have_its_own_arguments():
    kwargs = [{"make": partial(Toy, 1, length)} for length in (1, 2)]
    with sn.make_vec(Stacked, 2, env_kwargs=kwargs) as envs:
        envs.reset()
        assert envs.step([0, 0])[3].tolist() == [True, False]


def break_once(path, method, result):
    if method == "step" and path.exists():
        path.unlink()
        raise RuntimeError("broken")
    return result


def test_a_restart_cuts_short_the_copies_of_the_call_and_no_others(tmp_path):
    make = batch_of(partial(Toy, 1, 9), spoil=partial(break_once, tmp_path / "break"))
    with sn.make_vec(make, 3, on_failure="restart", autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        envs.set_attr("level", 2)
        (tmp_path / "break").touch()
        envs.send([0], [1])
        ready = envs.recv()
        assert ready.truncated.all() and ready.infos["restarted"].all()
        ends = [envs.step([0] * 3)[3].tolist() for _ in range(9)]
        assert ends == [[False] * 3] * 8 + [[True] * 3]
        assert envs.get_attr("level") == (2, 2, 2)
        assert envs.get_attr("num_copies") == (3, 1, 3)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("observations", lambda x: x[:, :2], r"observations as float32 of shape \(2, 3, 2\)"),
        ("observations", lambda x: x.astype(float), "observations as float32"),
        ("rewards", lambda x: x[:, 0], r"rewards as numbers of shape \(2, 3\)"),
        ("rewards", lambda x: None, "rewards as numbers"),
        ("rewards", lambda x: x + 1e300, "rewards that a float32 holds"),
        ("terminated", lambda x: x.astype(int), "terminated as bool"),
        ("infos", lambda x: {"k": np.zeros(5)}, r"infos\['k'\] as an array"),
        ("infos", lambda x: [{}], "infos as a dict"),
        ("infos", lambda x: np.zeros(2), "infos as a dict"),
        ("truncated", lambda x: [[True], [True, False]], "truncated as bool"),
        ("action_masks", lambda x: np.full((2, 3, 4), -np.inf), "zeros and ones"),
    ],
)
def test_bad_results_name_the_method_and_no_restart_hides_them(field, change, message):
    def spoil(method, result):
        changes = {field: change(getattr(result, field))}
        return result._replace(**changes) if method == "step" else result

    with sn.make_vec(batch_of(Toy, spoil=spoil), 2, on_failure="restart") as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=rf"step\(\) of the BatchedEnv .*{message}"):
            envs.step([0] * 6)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: Stacked(2), "must have a num_copies argument"),
        (lambda num_copies: Stacked(1), "Pass the argument on"),
        (lambda num_copies: Toy(), "has no num_copies"),
        (batch_of(partial(Toy, observation_space=spaces.Text(3))), "a fixed size"),
    ],
)
def test_what_is_no_batched_env_is_refused_at_once(factory, message, backend):
    with pytest.raises(sn.VecEnvError, match=message):
        sn.make_vec(factory, 4, **backend)


@pytest.fixture(scope="module")
def manual():
    """The classes on the manual's two pages, but for those that need JAX."""
    names = {}
    for name in ("batched", "simulators"):
        page = (Path(__file__).parents[2] / f"docs/{name}.md").read_text("utf-8")
        exec(script_of(page.partition("\n## JaxMARL\n")[0]).replace(", num_workers=2", ""), names)
    return names


def test_the_manuals_vmas_adapter_equals_a_loop_over_vmas(manual):
    import torch  # here, since workers import this module
    import vmas

    loop = vmas.make_env("balance", 3, max_steps=100, terminated_truncated=True)
    with sn.make_vec(manual["Vmas"], 3, env_kwargs={"scenario": "balance"}) as envs:
        envs.action_space.seed(0)
        observations, _ = envs.reset(seed=0)
        roots, played, over, ends = envs.seeds, [0] * 3, np.ones(3, bool), set()
        for _ in range(130):
            for copy in np.flatnonzero(over).tolist():
                rng = np.random.default_rng(game_seed(roots[copy], copy, played[copy]))
                played[copy] += 1
                loop.seed(int(rng.integers(2**32)))
                seen = loop.reset_at(copy)
            assert_same(observations, torch.stack(seen, 1).flatten(0, 1).numpy())
            over, actions = envs.game_ended, envs.action_space.sample()
            actions[:, 1] = [-1, -1, -1, 1, -1, -1, 1, 1, 1]  # so that games end at different times
            observations, rewards, terminated, *_ = envs.step(actions)
            moves = torch.from_numpy(actions.reshape(3, 3, 2) * ~over[:, None, None])
            seen, paid, won, *_ = loop.step(list(moves.unbind(1)))
            assert_same(rewards.reshape(3, 3), torch.stack(paid, 1).numpy() * ~over[:, None])
            assert_same(terminated[::3], won.numpy() & ~over)
            ends.add(envs.game_ended.sum())
        assert 1 in ends
        with pytest.raises(ValueError, match="lockstep=True"):
            envs.send(actions)


def test_sb3_trains_the_manuals_game(manual):
    from stable_baselines3 import PPO

    class Meet(manual["Meet"]):  # SB3's Discrete actions begin at 0
        def action_space(self, agent):
            return spaces.Discrete(3)

        def step(self, copies, actions):
            return super().step(copies, actions - 1)

    model = PPO("MlpPolicy", sn.sb3.make_vec(Meet, 32), 3e-3, 32, 512, 4, gamma=0.8, seed=0)
    model.learn(12_000)
    assert np.mean([episode["l"] for episode in model.ep_info_buffer]) < 8  # random play takes 14

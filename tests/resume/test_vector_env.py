"""A vector env that loads a state gives the bytes of the one that saved it."""

import io
from functools import partial
from itertools import cycle

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next._resume.envelope import STATE, pack, unpack
from tests.envs.own_envs import RLlibStyle, Scripted
from tests.reference import MODES, assert_bytes, assert_same
from tests.resume.runs import advance, assert_resumes
from tests.shard.batched_toys import Stacked
from tests.shard.test_real_envs import factory_of
from tests.toys import Toy

REAL = ("simple_spread", "pursuit", "multiwalker", "pistonball", "battle")


def masks(env, agent):
    return {"action_mask": (np.arange(4) != env.t % 4).astype(np.int8), "t": env.t}


class Levels(Toy):
    """Its games depend on the options of its reset, and on an attribute at every step."""

    bonus = 0.0

    def __init__(self, length=(3, 9), **kwargs):
        super().__init__(3, length, "random", info=masks, **kwargs)
        self.steps = np.int64(0)  # it outlasts the games, but none depends on it

    def reset(self, seed=None, options=None):
        result = super().reset(seed, options)
        self.score += (options or {}).get("level", 0) + self.bonus
        return result

    def step(self, actions):
        self.score += self.bonus
        return super().step(actions)


class Saver(Levels):
    """No seed replays its games, but it can say where it is."""

    NAMES = ("t", "score", "limit", "spans", "agents", "games", "bonus")
    games = 0

    def reset(self, seed=None, options=None):
        self.games += 1
        return super().reset(seed + self.games, options)

    def get_state(self):
        return [getattr(self, name) for name in self.NAMES], self.np_random.bit_generator.state

    def set_state(self, state):
        values, self.np_random.bit_generator.state = state
        vars(self).update(zip(self.NAMES, values, strict=True))


def resumable(env, copies=3, **options):
    return partial(sn.make_vec, env, copies, resumable=True, **options)


def set_bonus(envs, step):
    if step % 5 == 2:
        envs.set_attr("bonus", step / 4, copies=[step % 3, (step + 1) % 3])


def curriculum(copy, episode):
    return {"level": copy + episode}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("env", [Levels, Saver])
def test_from_any_step_with_deaths_edits_and_a_curriculum(env, mode):
    options = {"autoreset_options": curriculum, "done_signal": "sticky", "with_state": True}
    make = resumable(env, autoreset_mode=mode, **options)
    assert assert_resumes(make, range(16), 24, meddle=set_bonus) > 4


@pytest.mark.parametrize("env", [Levels, Saver])
def test_on_another_backend(workers, env):
    here, there = resumable(env), resumable(env, **workers)
    assert assert_resumes(here, [9], 20, there, set_bonus)
    with there() as envs, here() as other:
        envs.reset(seed=1)
        results = [advance(envs, step) for step in range(5)]
        assert_bytes(other.load_state_dict(envs.state_dict())[0], results[-1][0])
        assert_bytes(advance(other, 5), advance(envs, 5))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *((name, mode, {}) for name in REAL for mode in MODES),
        ("simple_spread", "SameStep", {"direct": False}),
        ("simple_reference", "NextStep", {"agent_id": True}),
    ],
)
def test_real_envs(name, mode, options):
    make = resumable(factory_of(name), 2, autoreset_mode=mode, **options)
    assert assert_resumes(make, [2, 11, 14], 22) or mode == "Disabled"


@pytest.mark.parametrize(("name", "mode"), list(zip(REAL, cycle(MODES))))
def test_real_envs_in_other_processes(workers, name, mode):
    make = resumable(factory_of(name), 2, autoreset_mode=mode)
    assert assert_resumes(make, [14], 22, partial(make, **workers)) or mode == "Disabled"


def test_set_attr_inside_a_batched_game():
    def meddle(envs, step):
        if step == 2:
            envs.set_attr("local_ratio", 0.9, copies=1)

    assert assert_resumes(resumable(factory_of("simple_spread")), [1, 4, 8], 12, meddle=meddle)


def test_a_batched_env_and_spaces_of_varying_size():
    assert assert_resumes(resumable(partial(Stacked, make=Levels)), [0, 5, 12], 20)
    graph = spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2))
    seen = spaces.Dict(text=spaces.Text(4), graph=graph, many=spaces.Sequence(spaces.Discrete(3)))
    make = resumable(partial(Levels, observation_space=seen, action_space=spaces.Text(3)))
    assert assert_resumes(make, [2, 7], 12)


class SavedRLlib(RLlibStyle):
    def __init__(self):
        super().__init__()
        self.toy = Saver()

    def get_state(self):
        return self.toy.get_state()

    def set_state(self, state):
        self.toy.set_state(state)


class SavedTuples(Scripted):
    """Its agents share one reward, and the first leaves at once."""

    def __init__(self):
        super().__init__(terminated=lambda t: [t >= 1, False])

    def get_state(self):
        return self.t

    def set_state(self, state):
        self.t = state


@pytest.mark.parametrize("env", [SavedRLlib, SavedTuples])
def test_a_split_gymnasium_env_that_is_asked_keeps_who_is_out(env):
    assert assert_resumes(resumable(env, split_agents=True, agent_id=True), range(9), 14)


def test_the_infos_are_those_of_the_last_rows_and_a_used_env_can_load():
    with resumable(Levels)() as envs:
        envs.reset(seed=0)
        envs.set_autoreset_options({"level": 5})
        infos = [advance(envs, step) for step in range(7)][-1][-1]
        state = envs.state_dict()
        envs.set_autoreset_options(None)
        assert_same(envs.load_state_dict(state)[1], infos)
        for step in range(12):
            advance(envs, step)
        assert {resets[-1][1]["level"] for resets in envs.get_attr("resets")} == {5}


def test_copies_that_were_stepped_singly():
    with resumable(Levels)() as envs, resumable(Levels)() as other:
        envs.reset(seed=0)
        for copy in [0, 0, 2, 0, 2]:
            envs.send([1, 2, 3], 3 * copy + np.arange(3))
            with pytest.raises(RuntimeError, match=r"Call recv\(\) until all have come back"):
                envs.state_dict()
            envs.recv()
        other.load_state_dict(envs.state_dict())
        for step in range(9):
            assert_bytes(advance(other, step), advance(envs, step))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_kaz_does_not_always_replay(mode):
    source = partial(factory_of("kaz"), spawn_delay=7, max_cycles=10)
    make = resumable(source, 2, autoreset_mode=mode)
    with make() as envs, make() as other:
        envs.reset(seed=0)
        states = []
        for step in range(18):
            observations = advance(envs, step)[0]
            states.append(envs.state_dict())
        with make() as early:  # its rows replay, and its spawn counter is put right
            early.load_state_dict(states[12])
            assert_bytes([advance(early, step) for step in range(13, 18)][-1][0], observations)
        with pytest.raises(ValueError, match=r'copy 0, like those of 1 more.*"truncate"'):
            other.load_state_dict(states[-1])
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            other.step([0] * 8)
        assert_bytes(other.load_state_dict(states[-1], on_mismatch="truncate")[0], observations)
        with make() as third:  # the truncation is still to come in a state saved now
            third.load_state_dict(other.state_dict())
            for each in (other, third):
                seen, _, terminated, truncated, infos = each.step([0] * 8)
                assert truncated.all() and infos["restarted"].all() and not terminated.any()
                last = np.stack(infos["final_obs"]) if mode == "SameStep" else seen
                assert_bytes(last, observations)
                assert not any(each.step([0] * 8)[3].any() for _ in range(3))
            assert other.seeds == third.seeds != envs.seeds


class Blind(Toy):
    """Only its rewards show that it does not replay."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, np.random.default_rng().random()), *rest


def test_rewards_are_checked_too():
    with resumable(Blind)() as envs:
        envs.reset(seed=0)
        advance(envs, 0)
        with pytest.raises(ValueError, match="its rewards differ after the same 1 steps"):
            envs.load_state_dict(envs.state_dict())


def test_a_batched_env_takes_no_state_from_get_state():
    def named():
        (env := Saver()).metadata["name"] = "Stacked"
        return env

    with resumable(named)() as envs, resumable(partial(Stacked, make=Levels))() as batched:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=r"each reset of the BatchedEnv.*only be replayed"):
            batched.load_state_dict(envs.state_dict())


def damaged(state):
    return state | {"data": state["data"][:-40] + b"!" + state["data"][-39:]}


@pytest.mark.parametrize(
    ("saver", "change", "message"),
    [
        (resumable(Levels), damaged, "damaged"),
        (resumable(Levels), lambda state: state | {"version": 4}, "version 4.*Upgrade"),
        (resumable(Levels), lambda state: [state], "as state_dict"),
        (resumable(Levels, 2), dict, "num_copies 2, but here there is 3"),
        (resumable(factory_of("rps")), dict, "the env 'rps_v2'"),
        (resumable(Levels, agent_id=True), dict, "the observations"),
        (resumable(Levels, autoreset_mode="SameStep"), dict, "autoreset_mode 'SameStep'"),
        (resumable(Levels, autoreset_options=curriculum), dict, "that function first"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(saver, change, message):
    with saver() as source, resumable(Levels)() as envs, resumable(Levels)() as twin:
        source.reset(seed=0), envs.reset(seed=1), twin.reset(seed=1)
        with pytest.raises(ValueError, match=message):
            envs.load_state_dict(change(source.state_dict()))
        for step in range(9):
            assert_bytes(advance(envs, step), advance(twin, step))


def test_what_cannot_be_saved_says_what_to_do():
    with pytest.raises(RuntimeError, match="resumable=True"):
        sn.make_vec(Toy).state_dict()
    with pytest.raises(ValueError, match="Drop reseed_episodes=False"):
        sn.make_vec(Toy, resumable=True, reseed_episodes=False)
    with resumable(Levels)() as envs:
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            envs.state_dict()
        envs.reset(options={"rule": len})
        with pytest.raises(TypeError, match=r"only plain data.*reset options"):
            envs.state_dict()


def test_torch_reads_a_state_as_weights_only():
    import torch  # here, since workers import this module

    with resumable(Levels)() as envs:
        observations, _ = envs.reset()
        torch.save(envs.state_dict(), file := io.BytesIO())
        state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        assert_bytes(resumable(Levels)().load_state_dict(state)[0], observations)


def test_plain_data_comes_back_in_its_own_types():
    value = {
        (1, "a"): [2**70, np.float32(0.1), b"", b"a\0", {3}, -0.0, np.inf, np.zeros((0, 2), "u1")]
    }
    assert repr(unpack(STATE, pack(STATE, value), lambda read, version: read)) == repr(value)


def test_an_array_keeps_the_order_of_its_axes_in_memory():
    value = np.arange(120).reshape(2, 3, 4, 5).transpose(0, 3, 1, 2)
    loaded, strided = unpack(
        STATE, pack(STATE, [value, value[::-1, ::2]]), lambda read, version: read
    )
    assert_bytes([loaded, strided], [value, value[::-1, ::2]])
    assert loaded.strides == value.strides


def test_a_state_holds_only_the_games_under_way():
    sizes = []
    with resumable(partial(Levels, 5), 2, autoreset_mode="SameStep")() as envs:
        envs.reset(seed=0)
        for step in range(603):
            envs.set_attr("bonus", step % 2)
            advance(envs, step % 7)
            if step % 300 == 2:
                sizes.append(len(envs.state_dict()["data"]))
    assert max(sizes) < 1.1 * sizes[0]

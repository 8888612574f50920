"""`on_failure="restart"`: lost copies are cut short and rebuilt, and the others never notice."""

import os
import signal
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.engine.faults.envs import Faulty, Plain
from tests.engine.faults.helpers import Shadow, assert_gone, assert_recovers, step, wait_until
from tests.reference import MODES


def restarting(rig, arguments, count=4, toy=None, **options):
    options = {"on_failure": "restart", "max_restarts": 100, **arguments, **options}
    return sn.make_vec(rig.factories(count, **toy or {}), **options)


def kill(envs, copy):
    pid = envs.call("pid", copies=copy)[0]
    os.kill(pid, signal.SIGKILL)
    assert_gone([pid])


def midgame(shadow, copy):
    """Play until the copy has a live agent and one that has died, and no game is over."""
    games = shadow.games
    shadow.play_until(lambda: games[copy].gone and all(game.live for game in games))


def about_to_reset(shadow, copy):
    """Play until the next step makes the vector env reset the copy."""
    game = shadow.games[copy]
    if game.mode == "NextStep":
        shadow.play_until(lambda: not game.live)
    else:
        shadow.play_until(lambda: game.env.t == game.env.limit - 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("extras", [False, True])
def test_exceptions(rig, mode, extras):
    """Every step of a game in turn, with and without sticky flags and a seed per episode."""
    options = {"done_signal": "sticky", "reseed_episodes": True} if extras else {}
    with restarting(rig, {}, 3, autoreset_mode=mode, **options) as envs:
        shadow = Shadow(envs, sticky=extras)
        shadow.reset(seed=0)
        for gap in range(16):
            shadow.play(gap % 8 + 1)
            shadow.play_until(lambda: shadow.games[1].live)
            rig.plant(1, "step", "raise")
            shadow.step(restarted=[1])
        shadow.play(10)
    assert shadow.cut_short == 16
    assert rig.copies("built") == rig.copies("closed") == [0, *[1] * 17, 2]


@pytest.mark.parametrize("mode", MODES)
def test_an_exception_then_a_crash(workers, rig, mode, caplog):
    """With sticky flags, state, and observations that cannot be in shared memory."""
    toy = {"observation_space": spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Text(5))}
    options = {"autoreset_mode": mode, "done_signal": "sticky", "with_state": True}
    with restarting(rig, workers, toy=toy, **options) as envs:
        shadow = Shadow(envs, sticky=True, **toy)
        shadow.reset(seed=0)
        for fault, lost in (("raise", [3]), ("segfault", [2, 3])):
            midgame(shadow, 3)
            last_state = envs.state()
            rig.plant(3, "step", fault)  # by then, copy 2 has written its next rows
            shadow.step(restarted=lost)
            assert envs.game_ended[lost].all()
            np.testing.assert_array_equal(envs.final_state()[lost], last_state[lost])
            if mode != "SameStep":
                np.testing.assert_array_equal(envs.state()[lost], last_state[lost])
            shadow.play(10)
            np.testing.assert_array_equal(envs.state(), [g.env.state() for g in shadow.games])
    assert shadow.cut_short == 3
    logged = [r.getMessage() for r in caplog.records if r.name == "supersuit_next"]
    assert len(logged) == 2
    assert logged[0].startswith("Restart 1 of 100, for copy 3. Copy 3 raised KeyError")
    assert logged[1].startswith("Restart 2 of 100, for copies 2, 3.")
    assert_gone(rig.pids())


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("reseed", [False, True])
def test_an_exception_in_an_autoreset_keeps_the_last_step(rig, mode, reseed):
    with restarting(rig, {}, 2, autoreset_mode=mode, reseed_episodes=reseed) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        about_to_reset(shadow, 1)
        before = envs.seeds
        rig.plant(1, "reset", "raise", "raise")
        infos = shadow.step(restarted=[1], intact=[1])[-1]
        assert envs.get_attr("resets")[1] == [(envs.seeds[1], None)]
        assert envs.seeds[1] not in before
        if reseed:
            assert infos["episode_seed"][3:].tolist() == [envs.seeds[1]] * 3
        shadow.play(10)
    assert shadow.cut_short == 0


def test_a_crash_in_an_autoreset_that_the_caller_orders(workers, rig):
    options = {"autoreset_mode": "SameStep", "reseed_episodes": True}
    with restarting(rig, workers, autoreset_options=lambda c, e: {"n": e}, **options) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        about_to_reset(shadow, 3)
        shadow.play_until(lambda: envs.get_attr("t")[2:] == (0, shadow.games[3].env.limit - 1))
        before, episode = envs.seeds, len(shadow.games[3].env.resets)
        rig.plant(3, "reset", "exit")
        # The step itself was good. Copy 2 is cut short on the next, as its rows were in use.
        infos = shadow.step(restarted=[3], intact=[3])[-1]
        final = infos["final_info"]
        assert set(final["episode_seed"][9:][final["_episode_seed"][9:]]) == {before[3]}
        assert envs.get_attr("resets", copies=3) == ([(envs.seeds[3], {"n": episode})],)
        infos = shadow.step(restarted=[2])[-1]
        assert infos["episode_seed"][6] == envs.seeds[2] != before[2]
        shadow.play(10)


def test_a_hang(workers, rig):
    with restarting(rig, workers, step_timeout=1.5) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        midgame(shadow, 0)
        rig.plant(1, "step", "freeze")
        shadow.step(restarted=[0, 1])
        shadow.play(10)
    assert shadow.cut_short == 2
    assert_gone(rig.pids())


def test_a_worker_that_dies_idle(workers, rig):
    with restarting(rig, workers, toy={"render_mode": "rgb_array"}) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)

        # A call finds it, and is answered by the new envs, even though another env raises.
        midgame(shadow, 2)
        kill(envs, 2)
        rig.plant(0, "poke", "raise")
        with pytest.raises(sn.EnvError, match="Copy 0"):
            envs.call("poke")
        assert envs.call("poke") == (0, 1, 2, 3)
        assert len(envs.render()) == envs.num_envs
        shadow.step(restarted=[2, 3])
        shadow.play(5)

        # A seeded reset finds it, and the new envs get the seeds that were asked for.
        kill(envs, 0)
        envs.reset(seed=[5, 6, 7, 8])
        assert envs.get_attr("resets")[:2] == ([(5, None)], [(6, None)])
        assert_recovers(envs)


def test_a_crash_in_a_partial_reset(workers, rig):
    with restarting(rig, workers, autoreset_mode="Disabled") as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        shadow.play(1)
        rig.plant(1, "reset", "kill")
        shadow.reset(copies=[1, 2], restarted=[1])
        shadow.step(restarted=[0])
        shadow.play(10)
    assert shadow.cut_short == 1


def test_a_reset_that_raises_gets_another_seed(backend, rig):
    with restarting(rig, backend, 2) as envs:
        rig.plant(1, "reset", "raise")
        infos = envs.reset(seed=[5, 6], options={"level": 2})[1]
        assert infos["restarted"].tolist() == [False] * 3 + [True] * 3
        assert envs.seeds[1] not in (5, 6)
        assert envs.get_attr("resets") == tuple([(seed, {"level": 2})] for seed in envs.seeds)


def test_the_same_exceptions_give_the_same_seeds_on_every_backend(workers, rig):
    def run(arguments):
        with restarting(rig, arguments, autoreset_mode="SameStep") as envs:
            envs.reset(seed=3)
            seeds = []
            for copy in (0, 3, 0):
                rig.plant(copy, "step", "raise")
                step(envs)
                seeds.append(envs.seeds[copy])
            return seeds

    seeds = run(workers)
    assert seeds == run({})
    assert len(set(seeds)) == 3


def test_rebuilt_copies_get_their_attributes_and_options_again(backend, rig):
    with restarting(rig, backend, autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        lengths = [9]
        envs.set_attr("length", 20)
        envs.set_attr("length", 30, copies=3)
        envs.set_attr("render_mode", lengths, copies=2)
        lengths.append(10)
        envs.set_autoreset_options({"level": 4})
        rig.plant(2, "step", "raise")
        rig.plant(3, "step", "kill" if backend["num_workers"] else "raise")
        assert step(envs)[-1]["restarted"].tolist() == [False] * 6 + [True] * 6
        assert envs.get_attr("limit")[2:] == (20, 30)
        assert envs.get_attr("render_mode") == (None, None, [9], None)
        assert envs.get_attr("resets", copies=3) == ([(envs.seeds[3], {"level": 4})],)


def test_a_worker_rebuilds_from_the_factory_as_it_was(workers, rig):
    config = {"length": 20}
    factories = [lambda c=c: Faulty(rig, c, **config) for c in range(2)]
    with sn.make_vec(factories, on_failure="restart", **workers) as envs:
        config["length"] = 3  # say, for an evaluation env
        rig.plant(1, "reset", "raise")
        envs.reset()
        assert envs.get_attr("length") == (20, 20)
    assert rig.copies("built") == [0, 1, 1]


def test_faults_in_construction_and_in_a_rebuild(workers, rig, caplog):
    rig.plant(0, "build", "raise")
    with restarting(rig, workers) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        midgame(shadow, 3)
        rig.plant(3, "step", "raise")
        rig.plant(3, "close", "raise")
        rig.plant(3, "build", "raise", "exit")  # which takes copy 2 along, after its good step
        shadow.step(restarted=[3])
        shadow.step(restarted=[2])
        shadow.play(10)
    assert "Restart 4 of" in caplog.text
    assert "Restart 5 of" not in caplog.text


def test_a_rebuilt_env_must_have_the_same_spaces():
    class Brittle(Plain):
        def step(self, actions):
            raise KeyError

    made = iter([Brittle, partial(Plain, agents=2)])
    with sn.make_vec(lambda: next(made)(), on_failure="restart") as envs:
        envs.reset()
        with pytest.raises(ValueError, match="possible_agents"):
            step(envs)


def test_past_max_restarts_it_is_an_error(backend, rig):
    fault, kind = ("exit", sn.WorkerError) if backend["num_workers"] else ("raise", sn.EnvError)
    with restarting(rig, backend, 2, max_restarts=2, autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        rig.plant(1, "step", "raise", "raise", fault)
        step(envs)
        step(envs)
        with pytest.raises(kind, match=r"All 2 restarts are used up.*max_restarts.*opy 1"):
            step(envs)
        assert_recovers(envs)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_first_ready_stepping(backend, rig, mode):
    faults = ["raise", "kill", "raise", "exit"] if backend["num_workers"] else ["raise"] * 4
    with restarting(rig, backend, 6, autoreset_mode=mode) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        shadow.send(list(range(6)))
        for number, fault in enumerate(faults):
            victim = 3 + number % 3
            expected = {victim} if fault == "raise" else {3, 4, 5}
            rig.plant(victim, "step", fault)
            seen, turns = [], np.zeros(6)

            def done(seen=seen, turns=turns, expected=expected):
                for _ in range(10):
                    copies, restarted = shadow.recv(1 + int(turns.sum()) % 2)
                    seen += restarted
                    turns[copies] += set(seen) >= expected
                    shadow.send(copies)
                return turns.min() > 8

            wait_until(done)
            assert sorted(seen) == sorted(expected)


def test_a_copy_lost_just_after_its_reset_still_gets_a_fresh_seed(workers, rig):
    """Its reset is answered before the death, but that is looked at only after the rebuild."""
    toy = {"length": 1, "lives": None}
    options = {"autoreset_mode": "SameStep", "autoreset_options": lambda copy, episode: None}
    with restarting(rig, workers, toy=toy, **options) as envs:
        shadow = Shadow(envs, **toy)
        shadow.reset(seed=0)
        rig.plant(0, "step", "ok", "kill")
        rig.plant(1, "reset", "dawdle")
        shadow.send([0, 1])
        assert shadow.recv(1) == ([0], set())
        shadow.send([0])
        wait_until(lambda: rig.copies("kill"))
        assert envs.call("poke") == (0, 1, 2, 3)
        assert shadow.recv(2) == ([0, 1], {0})
        shadow.step(restarted=[1])
        assert envs.get_attr("resets", copies=1)[0][-1] == (envs.seeds[1], None)


def test_every_team_of_a_lost_copy_is_cut_short(backend, rig):
    options = {"on_failure": "restart", "teams": {"x": ["agent_0"], "y": ["agent_1", "agent_2"]}}
    with sn.make_teams(rig.factories(2, lives=None), **options, **backend) as envs:
        before, _ = envs.reset(seed=0)
        rig.plant(1, "step", "kill" if backend["num_workers"] else "raise")
        observations, _, _, truncated, infos = envs.step({"x": [0] * 2, "y": [0] * 4})
    for team, width in (("x", 1), ("y", 2)):
        lost = [False] * width + [True] * width
        assert truncated[team].tolist() == infos[team]["restarted"].tolist() == lost
        np.testing.assert_array_equal(observations[team][width:], before[team][width:])


@pytest.mark.parametrize("mode", MODES)
def test_a_state_that_raises_leaves_no_infos_of_the_lost_step(rig, mode):
    with restarting(rig, {}, 3, autoreset_mode=mode, with_state=True) as envs:
        shadow = Shadow(envs)
        shadow.reset(seed=0)
        rig.plant(1, "state", "raise")
        shadow.step(restarted=[1])
        shadow.play(10)
    assert shadow.cut_short == 1


@pytest.mark.parametrize("spoil", [lambda result: result[:4], lambda result: ([], *result[1:])])
def test_bad_data_that_a_wrapper_trips_on_is_no_reason_to_restart(spoil):
    class Old(Plain):
        def step(self, actions):
            return spoil(super().step(actions))

    with sn.make_vec(Old, on_failure="restart", agent_id=True) as envs:
        envs.reset()
        with pytest.raises(ValueError, match=r"Copy 0: a wrapper could not read what step\(\)"):
            step(envs)

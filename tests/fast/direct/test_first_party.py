"""Every env that is driven directly by default equals the plain path, bit for bit."""

import inspect
from functools import partial
from pathlib import Path

import ale_py
import numpy as np
import pytest
from mpe2 import simple_spread_v4
from mpe2.all_modules import mpe_environments
from pettingzoo.atari import mario_bros_v3, space_invaders_v2
from pettingzoo.atari.all_modules import atari_environments
from pettingzoo.butterfly import cooperative_pong_v6, knights_archers_zombies_v11, pistonball_v6
from pettingzoo.classic import rps_v2
from pettingzoo.sisl import multiwalker_v10, pursuit_v6

from supersuit_next import compat
from supersuit_next._fast.direct.driver import direct_driver
from supersuit_next._fast.direct.route import VERIFIED_CLASSES, class_name
from tests.fast.direct.helpers import assert_same, is_direct, play, play_both

pytestmark = pytest.mark.filterwarnings("ignore:.*without specifying any render mode")

kaz = knights_archers_zombies_v11
ROMS = str(Path(ale_py.__file__).parent)
MPE_OPTIONS = [
    {},
    {"continuous_actions": True, "render_mode": "rgb_array"},
    {"benchmark_data": True, "curriculum": True, "terminate_on_success": True},
    {"num_agent_neighbors": 1, "num_landmark_neighbors": 1},
    {"radius": 0.8, "knn_mode": "masked"},
]


def mpe_cases():
    for name, module in mpe_environments.items():
        accepted = inspect.signature(module.raw_env).parameters
        for options in MPE_OPTIONS:
            kept = {key: value for key, value in options.items() if key in accepted}
            if kept or not options:
                yield pytest.param(module, kept, id=f"{name}-{'-'.join(kept)}")


@pytest.mark.parametrize(("module", "options"), list(mpe_cases()))
def test_mpe(module, options):
    seen = play_both(partial(module.parallel_env, max_cycles=12, **options))
    assert seen["terminated"] + seen["truncated"] == 2
    assert bool(seen["out of bounds"]) == ("continuous_actions" in options)


def test_mpe_success_terminates():
    def make():
        env = simple_spread_v4.parallel_env(terminate_on_success=True)
        env.unwrapped.scenario.CAPTURE_RADIUS = 10.0
        return env

    assert play_both(make)["terminated"] == 2


def advance(space, rng):
    """Walk into the zombies, or off the field."""
    return np.int64(0) if rng.random() < 0.7 else rng.integers(space.n)


ATARI = {"obs_type": "ram", "auto_rom_install_path": ROMS}
RGB = {"render_mode": "rgb_array"}
CASES = [
    (kaz, {"spawn_delay": 4}, {}, ["early deaths", "rewarded"]),
    (kaz, {"obs_method": "vector-masked", "line_death": True}, {"act": advance}, ["early deaths"]),
    (kaz, {"obs_method": "vector-sequence", "spawn_delay": 2}, {"episodes": 1}, ["early deaths"]),
    (kaz, {"killable_knights": False, "max_cycles": 30, **RGB}, {}, ["truncated"]),
    (
        kaz,
        {"obs_method": "image", "line_death": True, "num_archers": 1, "num_knights": 1},
        {"act": advance, "episodes": 1},
        ["early deaths"],
    ),
    (pistonball_v6, {"max_cycles": 6, **RGB}, {}, ["truncated", "out of bounds"]),
    (pistonball_v6, {"n_pistons": 4, **RGB}, {}, ["terminated"]),
    (pistonball_v6, {"n_pistons": 5, "continuous": False, "max_cycles": 9}, {}, ["rewarded"]),
    (cooperative_pong_v6, {"ball_speed": 40, **RGB}, {}, ["terminated"]),
    (cooperative_pong_v6, {"bounce_randomness": True, "max_cycles": 5}, {}, ["truncated"]),
    (pursuit_v6, {"max_cycles": 10, **RGB}, {}, ["truncated"]),
    (
        pursuit_v6,
        {
            "x_size": 6,
            "y_size": 6,
            "n_evaders": 2,
            "surround": False,
            "n_catch": 1,
            "shared_reward": False,
        },
        {},
        ["terminated", "rewarded"],
    ),
    (multiwalker_v10, {}, {}, ["terminated", "out of bounds"]),
    (multiwalker_v10, {"max_cycles": 8, **RGB}, {}, ["truncated"]),
    (multiwalker_v10, {"terminate_on_fall": False, "shared_reward": False}, {}, ["early deaths"]),
    (multiwalker_v10, {"terminate_on_fall": False, "remove_on_fall": False}, {}, ["terminated"]),
    (rps_v2, {}, {}, ["truncated", "rewarded"]),
    (rps_v2, {"num_actions": 5, **RGB}, {}, ["truncated", "rewarded"]),
    (
        mario_bros_v3,
        ATARI,
        {"episodes": 1},
        ["early deaths"],
    ),
    (space_invaders_v2, {"max_cycles": 400, **ATARI}, {"episodes": 1}, ["rewarded"]),
]


@pytest.mark.parametrize(
    ("module", "options", "how", "events"),
    CASES,
    ids=[f"{case[0].__name__.rpartition('.')[2]}-{'-'.join(case[1])}" for case in CASES],
)
@pytest.mark.filterwarnings("ignore:.*Ball speed is larger")
def test_episodes(module, options, how, events):
    seen = play_both(partial(module.parallel_env, **options), **how)
    assert all(seen[event] for event in events), seen


@pytest.mark.parametrize(("index", "name"), list(enumerate(atari_environments)))
def test_atari(index, name):
    env = atari_environments[name].parallel_env(
        auto_rom_install_path=ROMS,
        max_cycles=20,
        obs_type=("rgb_image", "grayscale_image", "ram")[index % 3],
        full_action_space=bool(index % 2),
        **RGB,
    )
    # One emulator, rewound: loading a ROM takes far longer than the episode.
    start = env.unwrapped.clone_full_state()
    runs = []
    for direct in (False, None):
        env.unwrapped.restore_full_state(start)
        driver = direct_driver(env, direct)
        runs.append((play(driver, None), env.render()))
    assert is_direct(driver)
    assert_same(*runs)
    assert len(runs[1][0]) == 21


@pytest.mark.parametrize(
    ("module", "options"),
    [
        (simple_spread_v4, {"N": 1}),
        (kaz, {}),
        (kaz, {"obs_method": "image"}),
        (pistonball_v6, {"n_pistons": 5}),
        (cooperative_pong_v6, {}),
        (pursuit_v6, {"n_pursuers": 2}),
        (multiwalker_v10, {}),
        (rps_v2, {}),
        (mario_bros_v3, {"auto_rom_install_path": ROMS}),
    ],
)
def test_human_mode_shows_the_same_frames(module, options, monkeypatch):
    import pygame

    class NoWait:
        def tick(self, fps):
            pass

    def show():
        shown.append(hash(pygame.display.get_surface().get_buffer().raw))

    monkeypatch.setattr(pygame.time, "Clock", NoWait)
    monkeypatch.setattr(pygame.display, "flip", show)
    monkeypatch.setattr(pygame.display, "update", show)
    runs = []
    # One after the other, since a process has one window.
    for direct in (False, None):
        shown = []
        env = module.parallel_env(render_mode="human", max_cycles=2, **options)
        shown.clear()  # The constructor may draw an unseeded frame.
        driver = direct_driver(env, direct)
        results = play(driver, 0)
        assert is_direct(driver) == (direct is None)
        env.close()
        assert shown
        runs.append((results, shown))
    assert_same(*runs)


@pytest.mark.parametrize("module", [pistonball_v6, cooperative_pong_v6, kaz])
def test_agents_get_arrays_of_their_own(module):
    driver = direct_driver(module.parallel_env(**RGB), None)
    driver.reset(seed=0)
    actions = {agent: driver.action_space(agent).sample() for agent in driver.agents}
    first, second, *_ = driver.step(actions)[0].values()
    assert not np.shares_memory(first, second)


def test_a_screen_that_the_caller_holds_locked_is_still_observed():
    import pygame

    held = []

    def make():
        env = pistonball_v6.parallel_env(n_pistons=5, max_cycles=2)
        env.reset(seed=0)
        held.append(pygame.surfarray.pixels3d(env.unwrapped.screen))
        return env

    plain, driver = make(), direct_driver(make(), None)
    actions = dict.fromkeys(plain.agents, np.zeros(1, np.float32))
    assert_same(plain.step(actions), driver.step(actions))
    assert driver.unwrapped.screen.get_locked()


def test_the_verified_classes_are_those_tested_here():
    options = dict.fromkeys([mario_bros_v3, space_invaders_v2], ATARI)
    modules = {*mpe_environments.values(), *(case[0] for case in CASES)}
    tested = {class_name(m.parallel_env(**options.get(m, {})).unwrapped) for m in modules}
    assert tested == set(VERIFIED_CLASSES)


def test_the_pistonball_pipeline_of_old_names():
    def make():
        env = pistonball_v6.parallel_env(n_pistons=5, max_cycles=6, **RGB)
        env = compat.color_reduction_v0(env, mode="B")
        env = compat.resize_v1(env, x_size=84, y_size=84)
        return compat.frame_stack_v1(env, 3)

    assert play_both(make)["truncated"] == 2


def test_deaths_under_frame_skip_and_black_death():
    def make():
        return compat.black_death_v3(compat.frame_skip_v0(kaz.parallel_env(spawn_delay=2), 3))

    assert play_both(make, episodes=1)["terminated"]

"""A run that is stopped and resumed, beside one that never is."""

import copy
import io
import pickle

import numpy as np

from tests.reference import assert_bytes

SOME_HAVE = (
    *("episode_starts", "to_move", "row_agents", "episode_count", "game_count", "return_queue"),
    *("length_queue", "game_return_queue", "game_length_queue", "team_return_queues"),
)


def stored(state):
    """The state after a trip through a file."""
    return pickle.load(io.BytesIO(pickle.dumps(state)))


def advance(envs, step):
    """One call, with actions that depend on the step alone. It resets what DISABLED has ended."""
    if envs.autoreset_mode.value == "Disabled" and step % 4 == 3:
        chosen, rows = step // 4 % envs.num_copies, getattr(envs, "row_copies", None)
        if isinstance(rows, dict):
            mask = {team: each == chosen for team, each in rows.items()}
        else:
            mask = (np.arange(envs.num_copies) if rows is None else rows) == chosen
        return envs.reset(options={"reset_mask": mask, "level": step})
    envs.action_space.seed(step)
    try:
        return envs.step(envs.action_space.sample())
    except RuntimeError as error:
        assert "every copy has finished" in str(error)
        return envs.reset()


def shown(envs):
    """What can be read between steps."""
    facts = [envs.seeds, envs.game_began, envs.game_ended, envs.game_truncated]
    facts += [copy.deepcopy(getattr(envs, name, None)) for name in SOME_HAVE]
    if pool := getattr(envs, "pool", None):  # which a test has left on its view
        facts += [pool.weights, pool.wins.copy(), pool.draws.copy(), pool.losses.copy()]
    if hasattr(envs, "state_space"):
        facts += [envs.state(), envs.final_state()]
    if np.issubdtype(envs.single_action_space.dtype or object, np.integer):
        facts += [envs.action_masks(), envs.action_masks(final=True)]
    return facts


def assert_resumes(make, stops, steps, make_again=None, meddle=lambda envs, step: None):
    """Hold a resumed run to the unbroken one from each of `stops`. Return how many games ended."""
    states, results, ended = {}, [], 0
    with make() as envs:
        last = envs.reset(seed=3)
        for step in range(steps):
            meddle(envs, step)
            if step in stops:
                states[step] = stored(envs.state_dict()), last[0], shown(envs)
            last = advance(envs, step)
            results.append((last, shown(envs)))
            ended += envs.game_ended.sum()
    with make() as envs:  # saving changed nothing
        envs.reset(seed=3)
        for step in range(steps):
            meddle(envs, step)
            assert_bytes(advance(envs, step), results[step][0])
    for stop, (state, observations, facts) in states.items():
        with (make_again or make)() as envs:
            assert_bytes(envs.load_state_dict(state)[0], observations)
            assert_bytes(shown(envs), facts)
            for step in range(stop, steps):
                if step > stop:
                    meddle(envs, step)
                assert_bytes((advance(envs, step), shown(envs)), results[step])
    return ended

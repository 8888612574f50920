"""Direct drive: step the AEC env inside PettingZoo's wrappers, without their wasted work.

`route` decides whether an env can be driven. `driver` puts a driver in, and has the one for
parallel envs, and `turns` has the one for turn-based games. `actions` does the work of the wrappers
that check actions, and `observers` makes some envs' observations more quickly. `check` lets a user
compare the result with the plain path.
"""

"""The globals of `script_envs.Connected`."""

is_open = False
simulator = None
level = 1


def set_level(new):
    global level
    level = new

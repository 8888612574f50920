"""The vector envs, their views and their constructors."""

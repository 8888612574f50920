"""The vector envs that users hold, and their constructors."""

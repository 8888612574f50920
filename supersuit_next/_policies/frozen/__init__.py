"""A policy that carries its preprocessing: `FrozenPolicy`."""

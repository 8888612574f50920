"""The fast paths, and the check that an env's source is the one that they were verified on."""

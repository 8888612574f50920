"""One env: its kinds, its layers of wrappers, and preparing it to be a copy."""

"""One env: its layers, preprocessing, direct drive, and building it."""

"""Finished profiles: the public Profile, and reading, merging and writing them."""

"""Finished profiles: the public Profile, and reading, merging and writing them.

profile      the public Profile and Sample
loading      `load`, `merge` and `read_samples`
directories  chooses the files of a directory that belong to a range of time
encoding     finds the encoder of a format, and imports it on demand
"""

"""Compiled loops: arrays and scalars in, updates in place, no policy."""

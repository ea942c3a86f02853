"""Fits along a path of penalties, on all rows and without each fold."""

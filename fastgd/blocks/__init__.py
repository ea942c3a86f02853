"""Rows in one place and one layout, and the arithmetic on them. Results add up with `+`."""

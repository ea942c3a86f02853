"""Attributes that are computed on first use."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:
        """Before Python 3.12 the standard one takes a lock that all instances share.

        That makes threads fit one at a time, and hangs a child forked while it is held.
        """

        def __init__(self, compute: Callable[[object], object]) -> None:
            self._compute = compute

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = instance.__dict__[self._compute.__name__] = self._compute(instance)
            return value

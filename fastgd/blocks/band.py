"""The rows near a fit, with those on either side of it merged into one."""

from collections.abc import Sequence

import numpy as np

from fastgd.blocks.base import Block
from fastgd.blocks.samples import Sample


def band(
    points: Sequence[np.ndarray],
    centre: np.ndarray | None,
    half_width: float,
    has_classes: bool,
    block: Block,
) -> Sample:
    """The band is about the first point. It also holds rows that change sides at a later one."""
    errors, *others = (block.scores_at(p, centre, True)[0] - block.target for p in points)
    sides = np.array([errors > half_width, errors < -half_width])
    for later in others:
        sides &= [later > 0, later < 0]
    if has_classes:  # each has slopes of its own
        sides = np.concatenate([sides & (block.target > 0), sides & (block.target < 0)])
    return block.merged(sides, centre)

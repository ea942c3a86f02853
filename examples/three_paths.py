"""Draw the README's picture: `python examples/three_paths.py OUT.png`."""

import sys

import numpy as np

import fastgd

rng = np.random.default_rng(1)
x = 2 * rng.random(100)
y = 4 + 3 * x + rng.standard_normal(100)

shared = {"init": ([1.0], 1.0), "tol": None, "record_path": True}
fits = {
    "batch": fastgd.solve(x, y, learning_rate=0.1, n_epochs=120, **shared),
    "mini-batch": fastgd.solve(
        x, y, method="minibatch", batch_size=10, learning_rate=0.06, n_epochs=20, **shared
    ),
    "stochastic": fastgd.solve(x, y, method="stochastic", learning_rate=0.04, n_epochs=3, **shared),
}
figure = fastgd.plot.paths(fits, x, y).figure
figure.set_size_inches(7, 4.2)
figure.savefig(sys.argv[1], dpi=110)

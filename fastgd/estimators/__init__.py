"""scikit-learn's `SGDRegressor` interface, over the same driver and kernels as `solve`."""

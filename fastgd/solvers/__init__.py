"""The driver, the stopping rule, and the solvers that they run."""

"""Standard errors, from the Hessian at the optimum."""

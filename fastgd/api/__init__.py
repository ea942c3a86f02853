"""`solve`, `gradient`, `minimize` and `Fit`: they check arguments, and present results."""

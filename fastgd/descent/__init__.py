"""Algorithms. Each method is a generator of epochs, which `driver.descend` consumes."""

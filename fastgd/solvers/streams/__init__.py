"""Learning from chunks that are seen once, with no rate and no scaler."""

"""The arm's state, from late and noisy readings."""

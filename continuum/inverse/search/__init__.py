"""The default solver: a learned guess, a descent from it, and restarts."""

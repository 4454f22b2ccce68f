"""Many solves of one arm, for a surrogate to learn from and to be checked against."""

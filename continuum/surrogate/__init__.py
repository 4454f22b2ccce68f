"""Learning a segment's law from solves of its solid."""

"""Geometric solvers, for the arcs of a PCC model. They take a tip position alone."""

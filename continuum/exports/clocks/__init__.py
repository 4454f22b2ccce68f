"""Joining pressures and motion that were recorded on two clocks."""

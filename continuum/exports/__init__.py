"""Trackers' exports and other files of a lab, made into logs."""

"""Sensors beside a rig: cameras, bend sensors, lines of text, and a lab's own class."""

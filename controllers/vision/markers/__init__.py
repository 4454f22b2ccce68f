"""Printed markers: their geometry, and their poses in one camera's frames."""

"""Inverse kinematics: from goals to pressures."""

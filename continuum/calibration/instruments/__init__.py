"""The regulators and sensors around the arm, which are fitted apart from it."""

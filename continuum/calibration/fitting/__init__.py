"""The search for the parameters."""

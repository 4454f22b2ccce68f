"""The cameras of the simulated rigs."""

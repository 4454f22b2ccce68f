"""Plants that share no equations with the controller's model, as rigs."""

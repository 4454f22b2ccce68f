"""The numbers, laws and geometry that the models share."""

"""What the logs measured, made ready for a fit."""

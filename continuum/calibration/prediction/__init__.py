"""What an arm with given parameters would have measured, and how that varies with them."""

"""Any model in time."""

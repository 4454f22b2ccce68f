"""Design by gradient: the sizes of an arm that best meet a goal."""

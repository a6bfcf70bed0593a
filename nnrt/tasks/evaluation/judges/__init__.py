"""A judge for each kind of output."""

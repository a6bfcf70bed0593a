"""A function for each command, which returns data and prints nothing."""

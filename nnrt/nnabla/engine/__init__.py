"""Work is written down as it is asked for, and run when a value is needed."""

"""From a primitive graph to a runnable program."""

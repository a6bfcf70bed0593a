"""From a network's description to its graph."""

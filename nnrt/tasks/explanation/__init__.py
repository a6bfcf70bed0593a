"""Showing what in an input decided a result."""

"""Errors, limits and file handling that every other package may use."""

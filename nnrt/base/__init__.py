"""Errors, limits and file handling that every other package may use."""

RELEASE = "0.1.0"

"""Datasets and the files that they name."""

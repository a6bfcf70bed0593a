"""Bytes to and from a model's description and parameters."""

"""Calibrating a trained network, and rewriting it to compute in few bits."""

"""Solvers, schedules, the training step and the epoch loop."""

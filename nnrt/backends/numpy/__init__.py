"""The reference context: every primitive's NumPy form, with no optimisation."""

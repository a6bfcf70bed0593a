"""A seeded fuzzer for the readers and the factory. `make fuzz` runs it."""

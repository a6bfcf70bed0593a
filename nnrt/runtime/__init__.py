"""Contexts, parameter storage and executors."""

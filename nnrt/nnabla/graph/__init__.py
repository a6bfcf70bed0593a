"""The graph behind variables, and its forward and backward passes."""

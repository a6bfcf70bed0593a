"""Making datasets from tables, sensor logs, sounds, and pictures with masks or boxes."""

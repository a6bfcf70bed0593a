"""Neural Network Console's project files, read as descriptions."""

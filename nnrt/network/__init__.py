"""Networks and the model round them as plain data, and the edits that need nothing else."""

"""Training and inference in several processes, on MPI."""

"""The jobs that the command line and asv start."""

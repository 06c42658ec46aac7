"""What a measurement found, and the files in which it is kept."""

"""Taking readings from a backend. Runs inside the worker, so it needs only NumPy."""

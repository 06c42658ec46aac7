"""What runs inside a worker process. It needs only NumPy and one runtime."""

"""The backends that run on OpenCV."""

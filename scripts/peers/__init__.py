"""inferpace beside the tools that it means to beat. See `__main__.py`."""

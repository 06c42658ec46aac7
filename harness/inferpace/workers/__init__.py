"""The processes in which cells live, and the interpreters that run them."""

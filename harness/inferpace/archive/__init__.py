"""Everything in a results folder, read back, and what follows from it."""

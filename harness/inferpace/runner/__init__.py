"""The parent's side of measuring: worker processes, rounds, and comparing until a verdict."""

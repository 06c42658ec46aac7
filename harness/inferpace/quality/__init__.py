"""Quality on labelled items: scoring a run, and the paired verdict between two."""

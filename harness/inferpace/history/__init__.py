"""A results folder read back: series across commits, change points and alerts."""

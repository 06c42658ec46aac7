"""Baselines, tolerances and the judging of outputs."""

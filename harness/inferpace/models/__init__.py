"""From a suite's entry to a checked model file and the samples to feed it."""

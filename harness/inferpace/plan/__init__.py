"""From options and a suite to prepared models, and the plans of cells and comparisons."""

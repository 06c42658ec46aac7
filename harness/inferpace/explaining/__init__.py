"""Finding the nodes behind a drift, and the layers behind a time."""

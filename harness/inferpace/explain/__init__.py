"""Finding the nodes that cause a drift, and the layers that take the time."""

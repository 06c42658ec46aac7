"""What a model is fed: random values, arrays, images, and batches of them."""

"""Training from a store: images, batches, losses, and predictions back to boxes."""

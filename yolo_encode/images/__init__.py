"""Image files: finding them, decoding them, and fitting them to a view."""

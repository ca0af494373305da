"""Plumbing that knows nothing of YOLO: errors, limits, options, text, cores and arrays."""

"""Plumbing that knows nothing of YOLO: errors, limits, options, text, parallel maps and arrays."""

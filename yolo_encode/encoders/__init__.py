"""Encoding boxes as YOLO targets and decoding them, a batch at a time, on NumPy or torch."""

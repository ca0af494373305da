"""Boxes in input pixels to sparse rows, a whole batch at a time, on NumPy or torch."""

"""Annotation files to clean columns. Each format has a folder, and a line in `reading.py`."""

"""YOLO text: a file of `class cx cy w h` lines for each image."""

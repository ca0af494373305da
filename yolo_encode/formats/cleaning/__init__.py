"""The checks that the images and boxes of every format go through."""

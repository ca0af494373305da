"""What `diff` does: match two stores' images and boxes, count the changes, and show them."""

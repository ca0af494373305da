"""What changed between two stores: what `diff` shows."""

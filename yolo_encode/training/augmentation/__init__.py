"""Random changes to a batch: drawn once, then applied to its boxes and to its pixels."""

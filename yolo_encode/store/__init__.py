"""The Zarr store: its schema, key, writing, publishing and checked reading. See docs/format.md."""

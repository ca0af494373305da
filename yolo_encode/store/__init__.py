"""The Zarr store: its schema, writing, publishing and checked reading. See docs/format.md."""

"""The Zarr store: its layout, key, writing, publishing and checked reading. See docs/format.md."""

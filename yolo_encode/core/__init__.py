"""The types that every stage shares: boxes, views, anchors, grids and the summary."""

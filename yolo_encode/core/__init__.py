"""The things that every stage speaks of: boxes, views, anchors, grids and the summary."""

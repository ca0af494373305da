"""Looking into a store: its description, pictures of its targets, and the report."""

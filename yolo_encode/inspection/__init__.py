"""Looking into a store: its description and soundness, pictures of its targets, the report."""

"""A build: whether there is work, its stages, its batches and its device."""

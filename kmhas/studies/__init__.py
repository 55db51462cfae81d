"""What one paper needs, and the core does not."""

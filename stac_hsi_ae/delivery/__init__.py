"""A source as it was delivered: keeping every byte that is not a sample, and rebuilding its files."""

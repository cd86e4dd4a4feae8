"""Checking that a product is whole, and measuring it against its source."""

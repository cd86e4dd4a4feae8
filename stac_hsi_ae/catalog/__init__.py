"""STAC Items and Collections: reading, searching, building and storing them."""

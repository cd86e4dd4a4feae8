"""STAC documents in and out: plain dictionaries, so that reading an Item needs no STAC library."""

"""The commands that fill, read and publish an archive."""

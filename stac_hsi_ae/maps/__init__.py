"""The commands that turn a scene into a map, or search an archive."""

"""ENVI files: a text header beside raw samples."""

"""Finding the scenes in a folder, and the files that belong to each."""

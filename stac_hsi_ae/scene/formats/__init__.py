"""One module or package for each file format, and what they share."""

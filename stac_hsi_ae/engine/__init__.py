"""Maps a function over blocks, on threads or on Spark."""

"""Files to a windowed Scene and back."""

"""Training one model on whole scenes."""

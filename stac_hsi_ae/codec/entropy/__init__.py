"""Entropy coding: planes of indices to bytes and back. Both stages use it, through ``model.EntropyModel``."""

"""Samples in memory, and the rules that all layers share: which are valid, which bands live, which to draw."""

"""The parts of ``estimate``."""

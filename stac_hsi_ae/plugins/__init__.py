"""Entry points for other tools."""

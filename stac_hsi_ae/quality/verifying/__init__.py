"""The parts of ``verify``: proving what each product gives back, and accounting for each file of a source."""

"""The entry points that MLproject names. They run from the checkout, so the package need not be installed."""

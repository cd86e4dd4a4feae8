"""Scikit-learn estimators that reduce, cluster, classify and unmix pixels.

They take arrays of shape (n_pixels, n_bands) without missing values. ``stac_hsi_ae.apply`` runs a fitted
one over a whole scene.
"""

import lazy_loader

# The names are listed in __init__.pyi. Each loads on first use, so that detect does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

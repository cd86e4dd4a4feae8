"""Error-bounded compression of hyperspectral imagery into STAC Items."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, where editors and type checkers see them too. Each loads on
# first use, so that decoding never pays for scikit-learn, Spark or MLflow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

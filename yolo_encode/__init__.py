"""YOLO training targets from detection annotations, cached in Zarr."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that a run pays only for
# the imports that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("open")  # `import *` must not hide the built-in

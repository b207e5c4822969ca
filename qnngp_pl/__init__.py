"""Wide, shallow quantum neural networks as Gaussian processes.

The public names are listed in ``__init__.pyi``, where editors and mypy see them. Each loads on first use.
"""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""RGB-D salient object detection and gestational sac counting over shared blocks.

The names in `__init__.pyi` load on first use, so that importing a block costs neither Lightning nor Hydra.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

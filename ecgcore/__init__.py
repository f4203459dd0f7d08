"""Tells whether an ECG model can be trusted. The public names are listed in ``__init__.pyi``."""

import os

import lazy_loader

# By default NumPy's idle threads spin for a long time, which slows small products threefold on a busy machine.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

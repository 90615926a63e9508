"""Exact nearest neighbours, and which similarity measure suits a labelled feature set.

The names in `__init__.pyi` and the module `bregdask.sklearn` are the public interface. They load on
first use, so importing the package costs nothing.
"""

from lazy_loader import attach_stub

__version__ = "0.4.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)

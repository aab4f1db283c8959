"""One module per method. Importing registers their losses and hooks."""

import importlib
import pkgutil

from .. import compat  # noqa: F401

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

"""Operators written as other operators, for targets that have no call for them.

Each module of this package registers its own, and all are imported here.
"""

from __future__ import annotations

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

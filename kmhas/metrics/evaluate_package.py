"""Hugging Face's `evaluate` package, which a plain import cannot always reach."""

import importlib
import importlib.metadata
import importlib.util
import sys
from importlib.machinery import PathFinder
from typing import Any


def _register_package() -> None:
    # The checkout's evaluate.py comes first on sys.path, so look for the entry that is a package.
    specs = (PathFinder.find_spec("evaluate", [entry]) for entry in sys.path)
    spec = next(spec for spec in specs if spec and spec.loader and spec.submodule_search_locations)
    package = sys.modules["evaluate"] = importlib.util.module_from_spec(spec)
    vars(package)["__version__"] = importlib.metadata.version("evaluate")
    importlib.import_module("evaluate.module")

    # The package's __init__ imports torch and every pipeline. Run it only for those who use it.
    def finish_import(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        del package.__getattr__
        spec.loader.exec_module(package)  # type: ignore[union-attr]
        return getattr(package, name)

    vars(package)["__getattr__"] = finish_import


if not hasattr(sys.modules.get("evaluate"), "__path__"):
    _register_package()

Metric: Any = importlib.import_module("evaluate.module").Metric
MetricInfo: Any = importlib.import_module("evaluate.info").MetricInfo

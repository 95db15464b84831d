"""Graph neural network imputation for spatial and single-cell data."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scimpeller import datasets, pl, pp, tl
    from scimpeller._files.read import read
    from scimpeller.tl._model import Model, load

__all__ = ["Model", "datasets", "load", "pl", "pp", "read", "tl"]
__version__ = version("scimpeller")


def __getattr__(name: str) -> Any:
    # Submodules load on first use: anndata, numba and torch take seconds to import.
    if name in ("Model", "load"):
        return getattr(import_module("scimpeller.tl._model"), name)
    if name == "read":
        return import_module("scimpeller._files.read").read
    if name in __all__:
        return import_module(f"scimpeller.{name}")
    raise AttributeError(f"module 'scimpeller' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

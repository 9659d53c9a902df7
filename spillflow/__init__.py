"""GPU data pipelines: ingest, validate, transform, export."""

from spillflow.version import __version__

__all__ = ["__version__"]

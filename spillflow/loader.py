"""Batches for a training loop."""

from spillflow.api.loader.loader import Loader

__all__ = ["Loader"]

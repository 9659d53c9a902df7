"""A first pipeline for some data, as `spillflow init` writes it."""

from spillflow.starter.pipeline import write_pipeline
from spillflow.starter.profile import Profile, profile_source

__all__ = ["Profile", "profile_source", "write_pipeline"]

"""The errors that Spillflow raises, for programs that catch them."""

from spillflow.core.errors import (
    ConfigError,
    InputError,
    MissingInputError,
    QualityError,
    SpillflowError,
)

__all__ = ["ConfigError", "InputError", "MissingInputError", "QualityError", "SpillflowError"]

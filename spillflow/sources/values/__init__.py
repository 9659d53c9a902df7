"""Typed values from text, by the same rules on both backends."""

"""Stands in for `nvtabular.loader`."""

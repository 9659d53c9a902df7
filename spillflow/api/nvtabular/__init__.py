"""NVTabular's habits that differ from Spillflow's, as a layer that `spillflow.nvtabular` offers."""

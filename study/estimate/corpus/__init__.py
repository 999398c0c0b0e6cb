"""Timings that others measured on Ascend cards, with their kernels, for `ablate validate`."""

"""Kernel families and toggles, turned into launch plans."""

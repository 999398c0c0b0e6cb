"""Studying a kernel as it is, through a function that launches it."""

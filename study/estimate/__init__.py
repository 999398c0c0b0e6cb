"""Estimating any kernel in a Python file, with no family around it and no data."""

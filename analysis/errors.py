"""Errors that a user can act on. Each message names the cause and the fix."""


class AnalysisError(ValueError):
    """Input that cannot be analysed: shown without a traceback."""

"""Running a grid on a target, and the command line."""

__version__ = "0.4.0"

"""Running a grid on a target, the run folder, and the command line."""

"""A kernel family: one template and its toggles, composed into a plan for each cell."""

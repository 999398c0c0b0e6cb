"""Whether a cell computes the right result: against a family's reference, or a launcher's baseline."""

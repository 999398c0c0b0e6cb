"""`ablate peers`: times our operator beside other implementations, and beside *floors* such as a copy."""

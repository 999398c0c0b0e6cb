"""`ablate peers`: other implementations and the hardware's floors, timed beside ours."""

"""What `ablate peers` times: other implementations of a family's operator, and lower bounds for them."""

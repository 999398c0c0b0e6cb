"""A race of peers: other implementations of a family's operator."""

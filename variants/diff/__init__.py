"""A diff as toggles: its hunks, the changes that they make, and the source of any subset of them."""

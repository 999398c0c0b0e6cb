"""A diff as a subject: its versions, how it is split, and the patches that leave out what buys no time."""

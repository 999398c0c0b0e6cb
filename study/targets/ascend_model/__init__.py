"""Ascend without a card: the real compiler in a private environment, and a timing model of its output."""

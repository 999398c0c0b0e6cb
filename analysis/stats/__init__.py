"""From results to an attribution."""

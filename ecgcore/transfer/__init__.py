"""Linear probes and projections of an encoder's features."""

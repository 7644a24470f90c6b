"""Linear relations between arrays, kept as a graph and evaluated backward."""

"""The factorization machine for outages, with its features of regional adjacency."""

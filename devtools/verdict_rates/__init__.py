"""Seeded simulations of the false-alarm rate and the power of each verdict."""

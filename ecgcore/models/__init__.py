"""Encoders, training, checkpoints and inference."""

"""The search for training ECGs in a generated set."""

"""Validating a classifier: other sites, stress tests and occlusion, in one report."""

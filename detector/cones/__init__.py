"""Cones: sets of feature vectors that are closed under scaling and addition."""

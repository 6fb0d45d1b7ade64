"""Gives a model another input size: finds what its stored sizes mean, and restates them."""

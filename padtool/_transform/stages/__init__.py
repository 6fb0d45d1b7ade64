"""Runs a model in stages, within a budget of memory."""

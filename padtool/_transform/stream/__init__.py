"""Turns the padding along one axis into state, so that a model runs chunk by chunk."""

"""Follows each input axis through a model: its receptive fields, and the lengths that work."""

"""The two proofs: tracing for a local change, and a run for a whole model."""

"""Changes to a whole model: `fit` and `stream`."""

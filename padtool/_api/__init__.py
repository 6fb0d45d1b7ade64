"""The public functions, and the results that they return."""

"""`verify`: `two` compares models, `one` validates a model, and `runtime` asks a runtime."""

"""`verify`: `start` opens, `two` compares, `one` validates, and `runtime` asks a runtime."""

"""TFLite: `file` reads tables, `walk` follows shapes, `model` ties it together."""

"""TFLite: `file` parses the flatbuffer, `walk` follows shapes, and `model` ties it together."""

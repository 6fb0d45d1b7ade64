- id: padtool-check
  name: padtool check
  description: >-
    Fails if a target does not take a model's padding. Name the target with
    `args: [--target, NAME]`, and narrow `files` if you keep models of both formats.
  entry: padtool check
  language: python
  files: (?i)\.(onnx|tflite|lite)$

- id: padtool-inspect
  name: padtool inspect
  description: Shows how each changed model pads, and fails if one cannot be read.
  entry: padtool inspect
  language: python
  files: (?i)\.(onnx|tflite|lite)$
  verbose: true

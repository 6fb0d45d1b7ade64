"""Makes a model take every input size, by padding its inputs and cropping its outputs."""

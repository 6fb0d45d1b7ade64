"""Times padtool against its peers. `python -m benchmarks --help` says how."""

import os

# Every benchmark process passes through here before it imports onnxruntime or a peer.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

"""Speed and numerical drift of neural-network inference, across runtimes and commits."""

import os

# These report to their vendors from the moment they are imported. Every process that we
# start imports this package first or inherits from one that has.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

"""inferpace beside its peers: `make peers`, or `python -m scripts.peers [TASK...] [MODEL.onnx...]`.

The tools alternate, and each task prints ratios. Files join the default suite's models in the task
`polygraphy`. Exits 1 if a target is missed. It takes about 15 minutes; keep the machine idle.
"""

import sys
import tempfile
from pathlib import Path

from scripts.peers import benchmark_app, loadgen, polygraphy_tolerance
from scripts.peers.lineup import Lineup

TASKS = {
    "benchmark_app": benchmark_app.compare,
    "loadgen": loadgen.compare,
    "polygraphy": polygraphy_tolerance.compare,
}

if __name__ == "__main__":
    files = [word for word in sys.argv[1:] if word.endswith(".onnx")]
    names = [word for word in sys.argv[1:] if word not in files] or list(TASKS)
    with tempfile.TemporaryDirectory() as scratch:
        lineup = Lineup(Path(scratch), files)
        met = [TASKS[name](lineup) for name in names]
    sys.exit(not all(met))

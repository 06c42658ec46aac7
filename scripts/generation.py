"""How far generation can be trusted on this machine: `python -m scripts.generation [TASK...]`.

`slower` and `equal` take 35 minutes in all. `peers` needs two variables: GENAI_PYTHON, a Python
that has onnxruntime-genai and openvino-genai, and GENAI_MODELS, their models' folders, separated as
in PATH. Exits 1 if a target is missed; keep the machine idle.
"""

import json
import os
import subprocess
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import numpy_helper

import inferpace
from inferpace.estimates import estimate
from inferpace.system.machine import usable_cores
from models.decoder import build
from scripts.trials import run_tasks, typical
from scripts.verdicts import compare

_LAYERS, _WIDTH = 10, 192
_RUNS = 10
_NEW_TOKENS = 32
_PEER = Path(__file__).with_name("peers") / "genai.py"


def _with_an_idle_layer() -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """A decoder, and one with a tenth more layers that gives the same logits."""
    base, head = build(_LAYERS, _WIDTH), build(_LAYERS + 1, _WIDTH)
    *layers, _, to_logits = head.graph.initializer
    to_logits.raw_data = base.graph.initializer[-1].raw_data
    for tensor in layers[len(base.graph.initializer) - 2 :]:
        if list(tensor.dims) == [4 * _WIDTH, _WIDTH] or list(tensor.dims) == [_WIDTH, _WIDTH]:
            tensor.raw_data = np.zeros_like(numpy_helper.to_array(tensor)).tobytes()
    return base, head


def slower() -> bool:
    attempts = [compare(*_with_an_idle_layer()) for _ in range(_RUNS)]
    verdicts = [summary for attempt in attempts for summary in attempt.summaries]
    caught = sum(set(attempt.summaries) == {"worse"} for attempt in attempts)
    print(
        f"slower: every cell `worse` in {caught} of {_RUNS} runs (target: 9), {typical(attempts)}"
    )
    print(f"  {verdicts.count('worse')} of {len(verdicts)} cells")
    return caught >= 9


def equal() -> bool:
    attempts = [compare(build(_LAYERS, _WIDTH), build(_LAYERS, _WIDTH)) for _ in range(_RUNS)]
    alarms = sum(attempt.code == 1 or "better" in attempt.summaries for attempt in attempts)
    passed = sum(attempt.code == 0 for attempt in attempts)
    print(f"equal: {alarms} alarms (target: 0) and {passed} passes in {_RUNS}, {typical(attempts)}")
    return not alarms


def peers() -> bool:
    folders = os.environ["GENAI_MODELS"].split(os.pathsep)
    met = [_beside_its_peer(folder, length) for folder in folders for length in (32, 512)]
    return all(met)


def _beside_its_peer(folder: str, prompt_tokens: int) -> bool:
    """Both run on the peer's own release of the runtime, in fresh processes that alternate."""
    python = os.environ["GENAI_PYTHON"]
    backend = "openvino" if (Path(folder) / "openvino_model.xml").exists() else "onnxruntime"

    def ours() -> list[float]:
        (cell,) = inferpace.run(
            folder,
            backends=backend,
            runtimes=python,
            prompt_tokens=prompt_tokens,
            new_tokens=_NEW_TOKENS,
            only="latency",
            quick=True,
        ).cells
        return [cell.metrics[name].value for name in ("first_token", "per_token")]

    def theirs() -> list[float]:
        sizes = map(str, (usable_cores(), prompt_tokens, _NEW_TOKENS))
        printed = subprocess.check_output([python, _PEER, folder, *sizes], text=True)
        return list(json.loads(printed.splitlines()[-1]))

    pairs = [
        (ours(), theirs()) if number % 2 else (theirs(), ours())[::-1] for number in range(_RUNS)
    ]
    for column, name in enumerate(("first token", "each later token")):
        ratio = estimate([own[column] / peer[column] for own, peer in pairs])
        own, peer = (1e3 * median(pair[side][column] for pair in pairs) for side in (0, 1))
        print(
            f"{backend}, {prompt_tokens} tokens, {name}: {own:.1f} ms against {peer:.1f} ms, "
            f"{ratio.value:.3f} [{ratio.low:.3f}, {ratio.high:.3f}]",
            flush=True,
        )
    return ratio.value <= 1.05


if __name__ == "__main__":
    run_tasks({"slower": slower, "equal": equal, "peers": peers})

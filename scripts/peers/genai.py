"""Run by the peers' own Python: FOLDER THREADS PROMPT_TOKENS NEW_TOKENS. Prints two times as JSON.

They are the medians, over some generations after a first, of the seconds to the first token and
for each later one. A folder with IR goes to openvino-genai, and any other to onnxruntime-genai.
"""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

_GENERATIONS = 3

Generate = Callable[[list[int], int], tuple[float, float]]


def onnxruntime_genai(folder: str, threads: int) -> Generate:
    genai = import_module("onnxruntime_genai")
    config = genai.Config(folder)
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)

    def generate(prompt: list[int], new: int) -> tuple[float, float]:
        parameters, length = genai.GeneratorParams(model), len(prompt) + new
        parameters.set_search_options(do_sample=False, min_length=length, max_length=length)
        generator, start = genai.Generator(model, parameters), perf_counter()
        generator.append_tokens(prompt)
        generator.generate_next_token()
        first = perf_counter()
        for _ in range(new - 1):
            generator.generate_next_token()
        return first - start, (perf_counter() - first) / (new - 1)

    return generate


def openvino_genai(folder: str, threads: int) -> Generate:
    genai, ov = import_module("openvino_genai"), import_module("openvino")
    exact = dict.fromkeys(["INFERENCE_PRECISION_HINT", "KV_CACHE_PRECISION"], "f32")
    pipeline = genai.LLMPipeline(
        folder, "CPU", INFERENCE_NUM_THREADS=threads, ATTENTION_BACKEND="SDPA", **exact
    )

    def generate(prompt: list[int], new: int) -> tuple[float, float]:
        tokens = ov.Tensor(np.array([prompt]))
        found = pipeline.generate(tokens, max_new_tokens=new, ignore_eos=True, do_sample=False)
        return found.perf_metrics.get_ttft().mean / 1e3, found.perf_metrics.get_tpot().mean / 1e3

    return generate


def main(folder: str, threads: str, prompt_tokens: str, new_tokens: str) -> None:
    is_ir = (Path(folder) / "openvino_model.xml").exists()
    generate = (openvino_genai if is_ir else onnxruntime_genai)(folder, int(threads))
    prompt = np.random.RandomState(0).randint(10, 200, int(prompt_tokens)).tolist()
    _, *times = (generate(prompt, int(new_tokens)) for _ in range(1 + _GENERATIONS))
    print(json.dumps([median(column) for column in zip(*times, strict=True)]))


if __name__ == "__main__":
    main(*sys.argv[1:])

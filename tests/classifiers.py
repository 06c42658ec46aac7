"""Small classifiers whose answers the tests know, and the files that lie beside an export."""

import json

import numpy as np
import onnxruntime

import graphs
from graphs import F32, I64, node

WORDS = ["[PAD]", "[UNK]", "good", "fine", "bad", "dull", "film", "très", ","]


def linear(weights, output="logits", shape=("batch",), quantised=False):
    """Scores are the inputs times these weights. With `quantised`, those are stored in 8 bits."""
    nodes, stored = [node("MatMul", "x w", output)], {"w": F32(weights)}
    if quantised:
        step = F32(np.abs(weights).max() / 127)
        stored = {"levels": np.rint(weights / step).astype(np.int8), "step": step}
        nodes.insert(0, node("DequantizeLinear", "levels step", "w"))
    rows, columns = weights.shape
    return graphs.model(nodes, {"x": [*shape, rows]}, {output: [*shape, columns]}, stored)


def lookup(answers, classes=10, sureness=8.0, **keys):
    """Gives the one-hot input number i the class `answers[i]`."""
    scatter = graphs.weights(len(answers), classes) * np.sqrt(len(answers)) / 2
    return linear(sureness * np.eye(classes)[answers] + scatter, **keys)


def changed(answers, count, classes=10, start=0):
    """The answers, with so many of them moved on to the next class."""
    moved = np.array(answers)
    moved[start : start + count] = (moved[start : start + count] + 1) % classes
    return moved


def predictions(path, rows):
    """The scores by a plain loop, with nothing of inferpace in it."""
    session = onnxruntime.InferenceSession(path)
    return np.array([session.run(None, {"x": row[np.newaxis]})[0][0] for row in rows])


def sentiment(length="tokens", batch="batch"):
    """Class 1 if `good` and `fine` outnumber `bad` and `dull`. Padding would count against that."""
    votes = F32([[3, 0], [0, 0], [0, 1], [0, 1], [1, 0], [1, 0], [0, 0], [0, 0.5], [0, 0]])
    nodes = [
        node("Gather", "votes input_ids", "each"),
        node("Cast", "attention_mask", "keep", to=1),
        node("Unsqueeze", "keep last", "column"),
        node("Mul", "each column", "kept"),
        node("ReduceSum", "kept middle", "logits", keepdims=0),
    ]
    ports = dict.fromkeys(["input_ids", "attention_mask"], (I64, [batch, length]))
    stored = {"votes": votes * F32(1.01), "last": np.array([2]), "middle": np.array([1])}
    return graphs.model(nodes, ports, {"logits": [batch, 2]}, stored)


def write_tokenizer(work, folder, words=WORDS):
    model = {
        "type": "WordLevel",
        "vocab": {w: n for n, w in enumerate(words)},
        "unk_token": "[UNK]",
    }
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}
    work.write(f"{folder}/tokenizer.json", json.dumps(tokenizer | {"added_tokens": []}))
    config = {"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}, "pad_token_id": 0}
    work.write(f"{folder}/config.json", json.dumps(config | {"max_position_embeddings": 12}))


def by_colour(size=8):
    """Class 0, 1 or 2 for an image that is mostly red, green or blue."""
    nodes = [node("GlobalAveragePool", "x", "means"), node("Flatten", "means", "logits")]
    return graphs.model(nodes, {"x": ["batch", 3, size, size]}, {"logits": ["batch", 3]})

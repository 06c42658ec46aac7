"""The gate's whole decision, in one table: a real repository and suite, and scripted workers."""

import json
import shutil
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import graphs
from conftest import Workspace
from inferpace.errors import Status
from scripted import Script, follow

pytestmark = [pytest.mark.scripted, pytest.mark.exhaustive]

LATE = range(3, 1000)
SCRIPTS = {
    "ok": Script(),
    "drift": Script(error=1),
    "unchk": Script(unchecked=True),
    "known": Script(error=1, version="2"),
    "skip": Script(version="3"),
    "unsup": Script(Status.UNSUPPORTED),
    "unav": Script(Status.UNAVAILABLE),
    "crash": Script(Status.CRASHED),
    "hang": Script(Status.TIMEOUT),
    "crash1": Script(Status.CRASHED, command="save_outputs"),
    "crash4": Script(Status.CRASHED, LATE),
    "hang4": Script(Status.TIMEOUT, LATE, "time_calls"),
    "unav4": Script(Status.UNAVAILABLE, LATE),
}
"""`known` drifts as a known issue says, and `skip` has one with `run = false`. A digit is the
process from which on a side fails that has given results; the others fail at once."""

# A row for each base, and a column for each head. A second backend always runs.
STATUSES = """
        ok     drift  unchk  known  skip   unsup  unav   crash  hang   crash1 crash4 hang4  unav4
ok      same   1      3      known  known  1      1      1      1      1      1      1      1
drift   fix   shared 3      known  known  1      1      1      1      1      1      1      1
unchk   same   1      3      known  known  1      1      1      1      1      1      1      1
known   fix   1      3      known  known  1      1      1      1      1      1      1      1
skip    start  1      3      known  known  never  never  1      1      1      added4 added4 added4
unsup   start  1      3      known  known  never  never  1      1      1      added4 added4 added4
unav    start  1      3      known  known  never  never  1      1      1      added4 added4 added4
crash   fix   1      3      known  known  never  never  shared 1      1      fixed4 fixed4 fixed4
hang    fix   1      3      known  known  never  never  1      shared 1      fixed4 fixed4 fixed4
crash1  3      1      3      3      known  1      1      1      1      3      3      3      3
crash4  3      1      3      3      known  1      1      1      1      1      3      3      3
hang4   3      1      3      3      known  1      1      1      1      1      3      3      3
unav4   3      1      3      3      known  1      1      1      1      1      3      3      3
"""
PASSES = {
    "same": ("same", "The head is right and as fast as the base."),
    "fix": ("mended", "The head is right, and the base was wrong or could not run at all."),
    "shared": ("shared fault", "The head has the base's own fault, and no other."),
    "known": ("known issue", "The base's suite lists this fault for the head's runtime."),
    "start": ("started running", "The head is right, where the base did not run."),
    "never": ("not run", "Neither side runs here, and the model is checked on another backend."),
    "added4": ("started running", "With no base to time, the head runs once, and is right."),
    "fixed4": ("mended", "With no base to time, the head runs once, and is right."),
}

BACKENDS = "backends = ['onnxruntime', 'opencv']\n"
KNOWN = """
[[known]]
model = '*'
reason = 'wrong in release 2'
version = '==2'
[[known]]
model = '*'
reason = 'hangs in release 3'
version = '==3'
run = false
"""
SHAPE = "shape = '[2,32]'\n"
PARITY = "parity = {{ base = 'opencv', head = 'onnxruntime', max_abs = {} }}\n".format
LIMIT = "tolerance = {{ max_abs = {} }}\n".format


def net(rows="rows", layers=0, seed=0, cast=None, fed="x", inner=32, also=None):
    """`layers` more take time and change nothing. `also` names a second output."""
    nodes = [graphs.node("MatMul", f"{fed} w", "t0")]
    nodes += [graphs.node("Identity", f"t{n}", f"t{n + 1}") for n in range(layers)]
    nodes.append(graphs.node("Cast", f"t{layers}", "y", to=11 if cast else 1))
    outputs = {"y": (cast or np.float32, [rows, 8])} | ({"t0": [rows, 8]} if also else {})
    weights = {"w": graphs.weights(inner, 8, seed=seed)}
    return graphs.model(nodes, {fed: [rows, inner]}, outputs, weights)


@dataclass(frozen=True)
class Tree:
    """One side's files. The default is the repository that every row starts from."""

    top: str = BACKENDS
    name: str = "m"
    path: str = "m.onnx"
    keys: str = SHAPE
    more: str = ""
    model: object = field(default_factory=net)
    pin: bool = False
    then: Callable[[Workspace], object] = lambda work: None
    script: Script = SCRIPTS["ok"]

    def write(self, work):
        work.write(self.path, self.model)
        entry = f"[models.{self.name}]\npath = '{self.path}'\n{self.keys}"
        work.suite(self.top + entry + self.more + KNOWN)
        if self.pin:
            work.pin()
        self.then(work)


@dataclass(frozen=True)
class Row:
    name: str
    head: Tree
    exit: int
    summary: str | None = None
    reason: str | None = None
    """Why it may pass."""
    says: str = ""
    base: Tree = field(default_factory=Tree)
    options: dict = field(default_factory=dict)


def status_rows():
    heads, *lines = map(str.split, STATUSES.strip().splitlines())
    assert heads == [line[0] for line in lines] == list(SCRIPTS)
    for base, *words in lines:
        for head, word in zip(heads, words, strict=True):
            outcome = (0, *PASSES[word]) if word in PASSES else (int(word),)
            sides = Tree(script=SCRIPTS[head]), Tree(script=SCRIPTS[base])
            yield Row(f"{base} to {head}", sides[0], *outcome, base=sides[1])


def passes(name, head, reason, summary="same", **more):
    return [Row(name, head, 0, summary, reason, **more)]


def fails(name, head, summary, exit=1, **more):
    return [Row(name, head, exit, summary, **more)]


def narrows(name, head, says, summary="narrowed", accepted="same", **more):
    """It fails, and passes with --accept-baseline. Either way the summary says what it was."""
    refused = Row(name, head, 1, summary, says=says, **more)
    reason = "A maintainer accepted it, and the head is right by its own pins."
    options = refused.options | {"accept": True}
    name = f"{name}, accepted"
    return [
        refused,
        replace(refused, name=name, exit=0, summary=accepted, reason=reason, options=options),
    ]


def unpin(work):
    shutil.rmtree(work.root / "baselines/m")


def restore_the_model(work):
    work.write("m.onnx", net())


def inflate_the_noise(work):
    manifest = work.json("baselines/m/pin.json")
    manifest["outputs"]["y"]["noise"] *= 1000
    work.write("baselines/m/pin.json", json.dumps(manifest))


def items(count):
    def write_and_pin(work):
        np.save("x.npy", graphs.weights(32, 4).T[:count, None])
        work.pin()

    return Tree(keys="data = 'x.npy'\nbatch = 2\n", then=write_and_pin)


def second_model(work):
    work.write("n.onnx", net(seed=2))


SLOWER, WRONG, ACCEPT = net(layers=2), net(seed=1), {"accept": True}
OTHER = f"[models.n]\npath = 'n.onnx'\n{SHAPE}"
WITH_OTHER = Tree(more=OTHER, then=second_model)
VARIANT = "[models.v]\npath = 'm.onnx'\nvariant_of = '{}'\n".format
ALONE = "backends = ['onnxruntime']\n"
STALE = "[[known]]\nmodel = 'm'\nreason = 'long ago'\n"
NEW_SHAPE = Tree(keys="shape = '[8,32]'\n", pin=True)
UNLIKE = Tree(keys="shape = '[2,8]'\n", model=net(inner=8), pin=True)
MISPINNED = Tree(model=WRONG, pin=True, then=restore_the_model)
HELD = "The model is still held to all that the base held it to."
FOLLOWED = "The same file is judged by the base's pin, and timed against the base."
TIMED = {"only": "latency,drift", "times_unchanged": True}
DEFAULTS = {"times_unchanged": False}
SPARED = "Nothing that it is made of has changed, and it is right."
ONCE = Script(Status.CRASHED, range(3, 4))

# fmt: off
ROWS = [
    *status_rows(),
    # A base that dies.
    *passes("base dies once", Tree(), "Its round was played again, and all pairs agree.",
            base=Tree(script=ONCE), says="the base failed once"),
    *fails("base dies once, head slower", Tree(model=SLOWER), "worse", base=Tree(script=ONCE)),
    *fails("base dies in its first process, head slower", Tree(model=SLOWER), "worse",
           base=Tree(script=replace(ONCE, processes=range(1)))),
    *fails("base dies in its first process, head always", Tree(script=SCRIPTS["crash"]), "crashed",
           base=Tree(script=replace(ONCE, processes=range(1)))),
    *fails("base dies for good, head slower", Tree(ALONE, model=SLOWER), "not compared", 3,
           base=Tree(ALONE, script=SCRIPTS["crash4"]), says="the base worked and then failed"),
    # With no other backend to check the model.
    *fails("neither runs", Tree(ALONE, script=SCRIPTS["unsup"]), "not run", 3,
           base=Tree(ALONE, script=SCRIPTS["unsup"])),
    *fails("both crash", Tree(ALONE, script=SCRIPTS["crash"]), "shared fault", 3,
           base=Tree(ALONE, script=SCRIPTS["crash"])),
    *fails("base unavailable", Tree(ALONE), "started running", 3,
           base=Tree(ALONE, script=SCRIPTS["unav"])),
    *fails("nothing to compare", Tree(script=Script(tells_memory=False)), "not compared", 3,
           options={"only": "memory"}),
    # Without --all, what has not changed is checked and not timed.
    *passes("unchanged", Tree(), SPARED, "unchanged", options=DEFAULTS),
    *passes("unchanged, speed alone", Tree(), SPARED, "unchanged",
            options=DEFAULTS | {"only": "latency"}),
    *passes("unchanged but for its name and path", Tree(name="k", path="k.onnx", pin=True),
            SPARED, "unchanged", options=DEFAULTS),
    *passes("unchanged, and unlike its pin", MISPINNED, PASSES["shared"][1], "shared fault",
            base=MISPINNED, options=DEFAULTS, says="drifted"),
    *passes("unchanged, and cannot run", Tree(script=SCRIPTS["unsup"]), PASSES["never"][1],
            "not run", base=Tree(script=SCRIPTS["unsup"]), options=DEFAULTS, says="unsupported"),
    *fails("unchanged, and unchecked", Tree(script=SCRIPTS["unchk"]), "unchecked", 3,
           options=DEFAULTS),
    *fails("unchanged, and wrong at the head alone", Tree(script=SCRIPTS["drift"]), "drifted",
           options=DEFAULTS),
    *fails("unchanged under a higher threshold", Tree(BACKENDS + "threshold = '50%'\n"),
           "narrowed", options=DEFAULTS),
    *fails("changed and slower", Tree(model=SLOWER), "worse", options=DEFAULTS),
    *passes("changed threads", Tree(BACKENDS + "threads = 7\n"), HELD, options=DEFAULTS),
    *passes("changed requests", Tree(BACKENDS + "requests = 7\n"), HELD, options=DEFAULTS),
    *passes("changed options", Tree(BACKENDS + "options.onnxruntime.enable_mem_pattern = false\n"),
            HELD, options=DEFAULTS),
    *passes("changed inputs", Tree(keys=SHAPE + "samples = 5\n", pin=True), HELD, options=DEFAULTS),
    *passes("changed rules", Tree(keys=SHAPE + LIMIT(1)), HELD, base=Tree(keys=SHAPE + LIMIT(9)),
            options=DEFAULTS),
    # Speed and outputs.
    *fails("slower", Tree(model=SLOWER), "worse"),
    *passes("faster", Tree(), "The head is right and faster.", "better", base=Tree(model=SLOWER)),
    *fails("slower with a known issue", Tree(model=SLOWER, script=SCRIPTS["known"]), "worse"),
    *fails("slower with a shared fault", Tree(model=SLOWER, script=SCRIPTS["drift"]), "worse",
           base=Tree(script=SCRIPTS["drift"])),
    *fails("a fault that grows", Tree(script=Script(error=3)), "drifted",
           base=Tree(script=SCRIPTS["drift"])),
    *fails("wrong under an issue that is over", Tree(more=STALE, model=WRONG), "drifted",
           base=Tree(more=STALE)),
    # Models that come, go or change their names.
    *passes("model added", WITH_OTHER, "The new model is right, and the old one still checked."),
    *narrows("model dropped", Tree(), "drops the model", "same", base=WITH_OTHER),
    *passes("renamed", Tree(name="k"), FOLLOWED, says="renamed from m"),
    *passes("renamed and pinned", Tree(name="k", pin=True), FOLLOWED),
    *passes("renamed with its variant", Tree(name="k", more=VARIANT("k")), FOLLOWED,
            base=Tree(more=VARIANT("m"))),
    *fails("variant cut loose from its pin", Tree(more=f"[models.v]\npath = 'm.onnx'\n{SHAPE}"),
           "same", base=Tree(more=VARIANT("m")), says="v / opencv / CPU: narrowed"),
    *passes("renamed and moved", Tree(name="k", path="k.onnx"), FOLLOWED),
    *passes("renamed, asked for by its old name", Tree(name="k"), FOLLOWED,
            options={"models": ["m"]}),
    *fails("renamed, asked for by its new name, wrong", Tree(name="k", model=WRONG), "drifted",
           options={"models": ["k"]}),
    *fails("renamed, wrong and pinned", Tree(name="k", model=WRONG, pin=True), "drifted"),
    *fails("renamed and slower", Tree(name="k", model=SLOWER), "worse"),
    *fails("renamed, moved and wrong", Tree(name="k", path="k.onnx", model=WRONG), "added",
           says="drops the model"),
    *passes("shapes listed", Tree(keys="shape = ['[1,32]', '[2,32]']\n"), FOLLOWED, "added",
            says="m@2x32 / onnxruntime / CPU: note: renamed from m"),
    *fails("shape listed, wrong", Tree(keys="shape = ['[2,32]']\n", model=WRONG), "drifted"),
    # Backends and devices.
    *passes("backend added", Tree(), HELD, "added", base=Tree("backends = ['opencv']\n")),
    *narrows("backend dropped", Tree(ALONE), "drops the backend opencv", "same"),
    *narrows("backend dropped, but asked for", Tree("backends = ['opencv']\n"),
             "drops the backend onnxruntime", options={"backends": ["onnxruntime"]}),
    *narrows("device dropped", Tree(), "drops the device CPU-bf16", "same",
             base=Tree(BACKENDS + "devices = ['CPU', 'CPU-bf16']\n")),
    # The model's interface.
    *narrows("other output type", Tree(model=net(cast=np.float64)), "'y' as float64"),
    *narrows("axis frozen", Tree(model=net(rows=2)), "takes x[2,32] instead of x[rows,32]"),
    *narrows("axis frozen at a size that is reshaped", Tree(model=net(rows=1)), "takes x[1,32]"),
    *narrows("output dropped", Tree(pin=True), "has no output 't0'", "drifted",
             base=Tree(model=net(also=True), pin=True)),
    *passes("axis opened", Tree(), "It takes all that it took.", base=Tree(model=net(rows=2))),
    *passes("output added", Tree(model=net(also=True), pin=True), "It gives all that it gave."),
    # Pins and inputs.
    *narrows("retrained and pinned", Tree(model=WRONG, pin=True), "pin, which moved", "drifted"),
    *narrows("pin deleted", Tree(then=unpin), "has no pin"),
    *narrows("pin's noise raised", Tree(then=inflate_the_noise), "wider tolerance for 'y'"),
    *fails("pinned to another file", MISPINNED, "narrowed"),
    *fails("first pin is of another file", MISPINNED, "narrowed", base=Tree(then=unpin)),
    *passes("first pin", Tree(pin=True), HELD, base=Tree(then=unpin)),
    *passes("more samples", Tree(keys=SHAPE + "samples = 5\n", pin=True), HELD),
    *passes("more samples, beside a shared fault",
            Tree(keys=SHAPE + "samples = 5\n", pin=True, script=SCRIPTS["drift"]),
            "The fault is the base's own on the samples that both have.", "shared fault",
            base=Tree(script=SCRIPTS["drift"]), options=ACCEPT),
    *passes("an item that fills the last batch", items(4), HELD, base=items(3)),
    *narrows("fewer samples", Tree(keys=SHAPE + "samples = 1\n", pin=True), "no longer runs 2 of"),
    *narrows("other shape", NEW_SHAPE, "no longer runs 3 of"),
    # With accepted inputs, time is still compared between like jobs.
    *fails("smaller shape and slower", Tree(keys="shape = '[1,32]'\n", model=SLOWER, pin=True),
           "worse", options=ACCEPT, says="timed on the head's inputs, x[1,32]"),
    *passes("a shape that the base cannot take", NEW_SHAPE, "Both are timed on the base's shape.",
            base=Tree(model=net(rows=2)), options=ACCEPT, says="timed on the base's inputs"),
    *fails("input renamed and slower", Tree(model=net(fed="z", layers=2), pin=True), "worse",
           options=ACCEPT),
    *fails("no common shape", UNLIKE, "not compared", 3, options=ACCEPT,
           says="neither takes the other's inputs"),
    *passes("no common shape, drift alone", UNLIKE, "Speed was not asked about.",
            options=ACCEPT | {"only": "drift"}),
    *fails("a base that dies on the head's inputs", NEW_SHAPE, "not compared", 3, options=ACCEPT,
           base=Tree(script=Script(Status.UNSUPPORTED, range(1, 1000)))),
    # Limits and further checks.
    *narrows("wider tolerance", Tree(keys=SHAPE + LIMIT(9)), "wider tolerance for 'y'"),
    *narrows("wider tolerance elsewhere",
             Tree(keys=SHAPE + "tolerance = { device = 'GPU', max_abs = 9 }\n"), "wider tolerance"),
    *narrows("NaN allowed", Tree(keys=SHAPE + "tolerance = { nan = true }\n"), "wider tolerance"),
    *narrows("coarser precision", Tree(keys=SHAPE + "precision = 'int8'\n"), "wider tolerance"),
    *passes("tighter tolerance", Tree(keys=SHAPE + LIMIT(1)), HELD,
            base=Tree(keys=SHAPE + LIMIT(9))),
    *narrows("higher threshold", Tree(BACKENDS + "threshold = '50%'\n"), "latency 3% → 50%"),
    *passes("lower threshold", Tree(BACKENDS + "threshold = '2%'\n"), HELD),
    *narrows("known issue added", Tree(more=STALE), "known issue, 'long ago'"),
    *narrows("known issue widened", Tree(more=STALE + "backend = ['opencv', 'openvino']"),
             "known issue", base=Tree(more=STALE + "backend = 'openvino'")),
    *passes("known issue tightened", Tree(more=STALE + "backend = 'openvino'\nmax_abs = 1"), HELD,
            base=Tree(more=STALE + "backend = ['opencv', 'openvino']")),
    *passes("known issue removed", Tree(), HELD, base=Tree(more=STALE)),
    *narrows("task dropped", Tree(), "has no task",
             base=Tree(keys=SHAPE + "task = 'classification'\n")),
    *passes("task added", Tree(keys=SHAPE + "task = 'classification'\n"), HELD),
    *passes("task's output named beside a new one",
            Tree(keys=SHAPE + "task = { kind = 'classification', output = 'y' }\n",
                 model=net(also=True), pin=True),
            HELD, base=Tree(keys=SHAPE + "task = 'classification'\n")),
    *narrows("parity widened", Tree(keys=SHAPE + PARITY(1)), "as closely to opencv",
             base=Tree(keys=SHAPE + PARITY(0.1))),
    *passes("parity tightened", Tree(keys=SHAPE + PARITY(0.1)), HELD,
            base=Tree(keys=SHAPE + PARITY(1))),
    *narrows("batch check dropped", Tree(), "items of a batch",
             base=Tree(keys=SHAPE + "independent = true\n")),
    # Settings are part of the change that is judged.
    *passes("other threads and options",
            Tree(BACKENDS + "threads = 7\noptions.onnxruntime.enable_mem_pattern = false\n"),
            "It is right and as fast under the new settings, which the summary names.",
            base=Tree(BACKENDS + "threads = 1\n"),
            says="threads 1 → 7, requests 1 → 7, enable_mem_pattern not set → False"),
    *passes("other budget and timeout", Tree(BACKENDS + "budget = 5\ntimeout = 999\n"),
            "Less time can only leave the gate without an answer, and more hides no slowdown."),
]
# fmt: on


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("template"))
    with chdir(work.root):
        work.git("init", "--quiet")
        Tree(pin=True).write(work)
    return work.root


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_gates_decision(work, template, monkeypatch, row):
    shutil.copytree(template, work.root, dirs_exist_ok=True)
    row.base.write(work)
    work.commit()
    row.head.write(work)

    def script_of(plan):
        side = row.head if plan.config.model.startswith(str(work.root)) else row.base
        return side.script if plan.cell.backend == "onnxruntime" else Script()

    follow(monkeypatch, script_of)
    result = work.continuous("HEAD", None, **TIMED | row.options)
    said = [f"{pair.cell}: {remark}" for pair in result.cells for remark in pair.remarks]
    assert result.exit_code == row.exit, [*said, *result.unanswered]
    assert bool(row.reason) == (row.exit == 0), "a pass needs a reason"
    assert row.summary in (None, result.cells[0].summary)
    assert row.says in "\n".join(said)
    if row.exit == 3:
        assert result.cells[0].summary not in ("same", "better", "mended")

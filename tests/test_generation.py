"""Decoders on the real runtimes: their layouts, their speed, and their verdicts."""

import numpy as np
import pytest

import decoders
import inferpace
from decoders import export, plain, rounded, tokenizer
from inferpace.backends.types import CacheInfo
from inferpace.cells import Precision
from inferpace.errors import ExitCode, InputError, Status
from inferpace.metrics import DRIFT_KL
from inferpace.tensors import read_series

ORT = "backends = ['onnxruntime']\n"
FAULTS = [decoders.with_scaled_cache, decoders.with_positions_off_by_one]
SOURCE = """
    import numpy as np, onnxruntime, torch

    class Module(torch.nn.Module):
        # It computes as the true export does, and keeps the tokens in place of a cache.
        session = onnxruntime.InferenceSession("true/model.onnx")

        def forward(self, input_ids, past_key_values=None, use_cache=False):
            earlier = [] if past_key_values is None else [past_key_values]
            ids = torch.cat([*earlier, input_ids], 1)
            feed = {port.name: np.zeros([1, 4, 0, 16], "f") for port in self.session.get_inputs()}
            feed |= {"input_ids": ids.numpy(), "attention_mask": np.ones_like(ids.numpy())}
            feed |= {"position_ids": np.arange(ids.shape[1])[None]}
            logits = self.session.run(["logits"], feed)[0][:, -input_ids.shape[1]:]
            return {"logits": torch.from_numpy(logits), "past_key_values": ids}

    class Plain(Module):
        def forward(self, input_ids):
            return super().forward(input_ids)["logits"]
"""


def test_a_folder_generates_on_every_runtime_without_any_option(work):
    export(work, "lm")
    done = work.cli("run", "lm", "--quick", "--json=run.json")
    cells = work.json("run.json")["cells"]
    assert done.returncode == 0 and [cell["status"] for cell in cells] == ["ok"] * 3
    assert [cell["effective"]["cache"]["kind"] for cell in cells] == ["shared", "shared", "copied"]
    for cell in cells:
        assert cell["generation"] == {"prompts": "seeded", "prompt_tokens": 32, "new_tokens": 32}
        assert cell["metrics"].keys() >= {"first_token", "per_token", "compile", "memory"}
        assert not [name for name in cell["metrics"] if name.startswith(("latency", "throughput"))]
        assert cell["drift"]["tolerance_used"]["logits"] < 0.5
    assert "tokens/s" in done.stdout and "ttft" in done.stdout and "async" not in done.stdout


def test_the_baseline_is_the_greedy_text_with_its_logits(work):
    onnxruntime = pytest.importorskip("onnxruntime")
    work.single(plain(), keys="prompt_tokens = 5\nnew_tokens = 4")
    work.pin()
    (texts,), (outputs,) = (
        work.root.glob(f"baselines/m/{kind}-*") for kind in ("inputs", "outputs")
    )
    text, stored = next(read_series(texts)), next(read_series(outputs))
    session, tokens = onnxruntime.InferenceSession("m.onnx"), list(text["prompt"])
    for position in range(4):
        feed = {name: np.zeros([1, 4, 0, 16], "f") for name in decoders.caches_of(plain())}
        feed |= {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)]}
        logits = session.run(["logits"], feed | {"position_ids": [list(range(len(tokens)))]})[0][
            0, -1
        ]
        tokens.append(logits.argmax())
        shares = np.exp(stored["logits"][position]) / np.exp(stored["logits"][position]).sum()
        expected = (np.exp(logits) / np.exp(logits).sum())[text["watched"][position]]
        assert shares[:-1] == pytest.approx(expected, rel=1e-3)
    assert tokens[5:] == list(text["continuation"]) == list(stored["top_token"])


def test_a_pin_of_a_large_vocabulary_is_small(work):
    work.single(plain(layers=1, width=16, vocabulary=50_000))
    work.pin()
    assert sum(path.stat().st_size for path in work.root.glob("baselines/m/*")) < 150_000


@pytest.mark.parametrize(
    "model",
    [
        decoders.merged,
        lambda: decoders.with_last_logits(plain()),
        lambda: decoders.with_last_logits(plain(), as_asked=True),
    ],
    ids=["merged", "last logits", "num_logits_to_keep"],
)
def test_other_layouts_give_the_texts_of_the_plain_one(work, model):
    export(work, "plain")
    export(work, "other", model())
    options = {"backends": ["onnxruntime", "openvino"], "new_tokens": 6}
    assert [cell.summary for cell in work.compare("other", "plain", **options).cells] == [
        "same"
    ] * 2


def test_grouped_query_attention_takes_its_head_size_from_the_configuration(work):
    config = {"model": {"context_length": 40, "decoder": {"head_size": 16}}}
    export(work, "lm", decoders.grouped_query(), genai_config=config)
    cell = work.outcome("lm", only="drift,latency", quick=True)
    assert cell.is_right and cell.effective.cache == CacheInfo("shared", "f32")
    assert (cell.generation.prompt_tokens, cell.generation.new_tokens) == (20, 20)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_cache_drifts_even_without_an_original(work, fault):
    export(work, "lm", fault(plain()))
    cells = work.run("lm").cells
    assert [cell.status for cell in cells] == [Status.DRIFTED] * 3
    assert all("the texts " in cell.reason and "explain" not in cell.reason for cell in cells)
    assert all("look at the cache and the positions" in cell.reason for cell in cells)


def test_positions_that_depend_on_the_length_of_the_text_are_no_drift(work):
    export(work, "lm", decoders.with_positions_by_length(plain(), switch=40))
    assert work.outcome("lm", new_tokens=8).is_right
    across = work.outcome("lm")
    assert across.status is Status.UNCHECKED and "LongRoPE" in across.reason


def test_a_merged_decoder_whose_branches_differ_drifts(work):
    export(work, "lm", decoders.merged(decoders.with_scaled_cache(plain())))
    assert work.outcome("lm").status is Status.DRIFTED


def test_eight_bits_pass_and_three_fail_where_the_texts_part(work):
    export(work, "lm", tokenizer=tokenizer())
    words = np.random.RandomState(0).choice(decoders.WORDS, (12, 9))
    options = {"backends": "openvino", "prompts": [" ".join(row) for row in words]}
    for bits in (8, 3):
        export(work, f"q{bits}", rounded(plain(), bits))
    good, bad = (work.compare("lm", name, **options) for name in ("q8", "q3"))
    assert (good.exit_code, bad.exit_code) == (ExitCode.OK, ExitCode.FAULT)
    kl = good.cells[0].metrics["drift_kl"]
    assert 0 < kl.low < kl.value < kl.high < kl.tolerance == 0.05
    assert "perplexity" in good.cells[0].drift.answers
    assert "the texts first part at new token 1 of prompt" in bad.cells[0].reason
    assert "for the baseline's 'w" in bad.cells[0].reason


def test_a_quantised_file_alone_says_nothing_of_its_quality(work):
    export(work, "lm", rounded(plain(), 3))
    done = work.cli("run", "lm", "--backend=openvino", "--only=drift")
    assert done.returncode == 0 and "accuracy" not in done.stdout
    assert "says nothing of its quality" in done.stdout


def test_a_runtime_that_rejects_a_quantised_decoder_fails_only_if_it_was_asked_for(work):
    export(work, "lm")
    rejected = rounded(plain(), 8)
    rejected.opset_import.append(
        rejected.opset_import[0].__class__(domain="com.microsoft", version=1)
    )
    for one in rejected.graph.node:
        if one.op_type == "MatMul" and one.output == ["logits"]:
            one.op_type, one.domain = "TransposeMatMul", "com.microsoft"
    export(work, "q8", rejected)
    result = work.compare("lm", "q8")
    assert result.exit_code is ExitCode.OK and result.cells[2].summary == "not run"
    assert work.compare("lm", "q8", backends=["onnxruntime", "opencv"]).exit_code is ExitCode.FAULT


@pytest.mark.parametrize(
    ("change", "summary"),
    [
        (lambda model: model, "same"),
        (decoders.with_scaled_cache, "drifted"),
        (lambda model: rounded(model, 8), "same"),
        (lambda model: rounded(model, 3), "drifted"),
    ],
    ids=["FP32", "scaled cache", "8 bits", "3 bits"],
)
def test_a_stateful_twin_gets_the_verdict_of_its_onnx_file(work, change, summary):
    export(work, "lm")
    export(work, "twin", change(plain()))
    decoders.save_stateful(change(plain()), work.root / "ir" / "openvino_model.xml")
    twin, stateful = (
        work.compare("lm", name, backends="openvino").cells[0] for name in ("twin", "ir")
    )
    assert twin.summary == stateful.summary == summary
    assert stateful.effective.cache == CacheInfo("stateful", "f32")
    (note,) = (remark for remark in stateful.remarks if remark.startswith("note: the head"))
    assert note.endswith("has a state as its KV cache instead of 4 × float32[1, 4, -1, 16]")


def test_a_converted_stateful_file_shares_the_baseline_of_its_onnx_file(work):
    work.single(plain(), "backends = ['openvino', 'onnxruntime']", "converted = 'm.xml'")
    decoders.save_stateful(plain(), work.root / "m.xml")
    found = [(cell.effective.cache.kind, cell.is_right) for cell in work.run().cells]
    assert found == [("stateful", True), ("shared", True)]


def test_an_8_bit_cache_is_used_only_when_asked_for_and_needs_accepting(work):
    decoders.save_stateful(plain(), work.root / "m.xml")
    suite = "backends = ['openvino']\n[models.m]\npath = 'm.xml'\n"
    work.suite(suite)
    work.track()
    work.suite(suite + "options.openvino.KV_CACHE_PRECISION = 'u8'")
    (cell,) = work.continuous("HEAD", None).cells
    assert (cell.base.effective.cache.precision, cell.base.drift.precision) == (
        "f32",
        Precision.F32,
    )
    assert (cell.labels, cell.drift.precision) == (("u8 cache",), Precision.INT8)
    assert cell.narrowings == ("the head rounds its KV cache to u8",)
    assert cell.value(DRIFT_KL) > 1000 * cell.base.value(DRIFT_KL)
    decoders.save_stateful(plain(), work.root / "m.xml", is_fused=False)
    assert work.outcome(backend="openvino").effective.cache.precision == "f32", "as it really ran"


def test_a_commit_may_go_from_one_call_to_generating_and_back_if_that_is_accepted(work):
    work.single(plain(), ORT, "shape = 'sequence_length=3,past_sequence_length=2'")
    single = work.track()
    work.single(plain(), ORT, "new_tokens = 4")
    work.pin()
    generating = work.commit()
    for ends in ((single, generating), (generating, single)):
        assert work.continuous(*ends, accept=True).exit_code is ExitCode.OK
    assert work.continuous(single, generating).cells[0].summary == "narrowed"
    with pytest.raises(InputError, match="--accept-baseline"):
        work.continuous(generating, single)


def test_a_bound_on_tokens_does_not_leave_an_exact_cell_unchecked(work):
    work.single(plain(), ORT, "new_tokens = 2\ntolerance = { kl = 0.1, disagreement = 0.01 }")
    cell = work.outcome(requests=[2])
    assert cell.is_right and "one text at a time" in cell.notes[-1]


def test_pytorch_as_the_source_shows_a_wrong_export_and_is_timed(work):
    pytest.importorskip("torch")
    work.write("source.py", SOURCE)
    export(work, "true")
    export(work, "wrong", plain(seed=1))
    options = {
        "pytorch": "source.py:Module",
        "backends": ["onnxruntime", "pytorch"],
        "new_tokens": 4,
    }
    own, source = work.run("true", only="drift,latency", quick=True, **options).cells
    assert own.is_right and source.is_right and source.value(source.speed)
    options["pytorch"] = "source.py:Plain"
    own, source = work.run("wrong", **options).cells
    assert own.status is Status.DRIFTED
    assert source.status is Status.UNSUPPORTED and "past_key_values" in source.reason


def test_commits_are_gated_and_bisected_by_the_pinned_texts(work):
    work.single(plain(), ORT, "new_tokens = 8")
    first = work.track()
    work.commit("harmless")
    work.write("m.onnx", decoders.with_scaled_cache(plain()))
    bad = work.commit("scale the cache")
    work.commit("later")
    assert work.continuous(first, "HEAD").cells[0].summary == "drifted"
    done = work.cli("bisect", first, "HEAD", "--only=drift", "--json=found.json")
    assert done.returncode == 1 and work.json("found.json")["first_bad"] == bad


def test_a_new_pin_tells_how_many_texts_changed(work):
    work.single(plain(), ORT, "new_tokens = 8")
    work.track()
    work.single(plain(), ORT, "new_tokens = 4")
    assert "writes another text for 0 of its 8 prompts" in work.pin()[0].details[-1]
    work.single(plain(seed=1), ORT, "new_tokens = 8")
    assert "writes another text for 8 of its 8 prompts" in work.pin()[0].details[-1]
    assert work.continuous("HEAD", None).exit_code is ExitCode.FAULT
    (cell,) = work.continuous("HEAD", None, accept=True).cells
    assert not cell.failed and not any("no longer runs" in remark for remark in cell.remarks)


def test_the_history_asv_and_the_report_have_tokens_and_no_latency(work):
    work.single(plain(), ORT, "new_tokens = 8")
    work.track()
    assert work.cli("history", "HEAD", "--only=latency,drift").returncode == 0
    tracked = {name.partition(".track_")[2] for name in work.json("results/benchmarks.json")}
    assert tracked >= {"first_token", "per_token", "drift_kl"}
    assert not tracked & {"latency", "throughput_sync", "throughput_async"}
    done = work.asv("run", "HEAD^!", "--quick", "--bench", "PerToken", "--show-stderr")
    assert done.returncode == 0 and "failed" not in done.stdout and "n/a" not in done.stdout
    work.report(out=work.root / "site")
    page = (work.root / "site/index.html").read_text(encoding="utf-8")
    assert "tokens/s" in page and "Time for each token" in page and "Generated text" in page
    assert "shared f32 cache" in page and "inferences/s" not in page


def test_a_sweep_recommends_threads_and_asks_for_no_throughput(work):
    export(work, "lm")
    options = "--backend=onnxruntime", "--threads=1,2", "--quick", "--new-tokens=8"
    done = work.cli("sweep", "lm", *options, "--json=sweep.json")
    tried = work.json("sweep.json")["settings"]
    assert done.returncode == 0 and {one["setting"]["threads"] for one in tried} == {1, 2}
    assert [aim for one in tried for aim in one["recommended"]] == ["latency"]
    assert "tokens/s, the first after" in done.stdout and "inferences" not in done.stdout


def test_lists_of_lengths_are_compared_length_by_length(work):
    export(work, "base")
    export(work, "head", decoders.with_scaled_cache(plain()))
    result = inferpace.compare(
        "base", "head", backends="onnxruntime", only="drift", prompt_tokens=[4, 100], new_tokens=3
    )
    found = [(c.base.model, c.model, c.generation.prompt_tokens, c.summary) for c in result.cells]
    assert found == [
        ("base@p4", "head@p4", 4, "drifted"),
        ("base@p100", "head@p100", 100, "drifted"),
    ]


@pytest.mark.alone
def test_a_decoder_with_more_layers_is_worse_for_each_token(work):
    export(work, "base")
    export(work, "head", plain(layers=6))
    (cell,) = work.compare("base", "head", backends="onnxruntime", only="latency").cells
    assert cell.changes.keys() == {"first_token", "per_token"} and cell.got_worse
    assert cell.changes["per_token"].ratio > 1.5

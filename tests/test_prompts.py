"""What a decoder is given, and what it is refused, before any runtime starts."""

import json

import onnx
import pytest

import decoders
import graphs
from decoders import export, plain, tokenizer
from inferpace.errors import InputError
from inferpace.plan.options import parse_options
from inferpace.plan.resolving import resolve
from inferpace.plan.sides import make_side
from inferpace.progress import Progress
from inferpace.runner.process import Worker
from inferpace.suite.project import Project

pytestmark = pytest.mark.scripted

THE, A, CAT, DOG, SAT = range(2, 7)


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch):
    monkeypatch.setattr(Worker, "__init__", lambda *_: pytest.fail("a worker was started"))


@pytest.fixture
def prepared(work, tmp_path):
    def prepare(*models, only="latency", **options):
        resolved = resolve(Project.find(), parse_options(models, only=only, **options))
        side = make_side(resolved, tmp_path, Progress())
        return {name: side.models.get(name) for name in resolved.models}

    return prepare


def prompts_of(models):
    (model,) = models.values()
    return [sample["prompt"].tolist() for sample in model.main.samples]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", b"the cat\na dog sat\n"),
        ("p.txt", b"\xef\xbb\xbfthe cat\r\n\r\na dog sat\r\nthe cat"),
        ("p.jsonl", b'{"prompt": "the cat\\n"}\n{"prompt": "a dog sat"}\n'),
        ("p.csv", b"text;Prompt\non;the cat\non;a dog sat\n"),
    ],
)
def test_prompts_keep_their_lengths_and_a_repeated_one_counts_once(work, prepared, name, content):
    export(work, "lm", tokenizer=tokenizer())
    work.write(name, content)
    assert prompts_of(prepared("lm", prompts=name)) == [[THE, CAT], [A, DOG, SAT]]


def test_the_prompt_of_the_median_length_is_timed(work, prepared):
    export(work, "lm", tokenizer=tokenizer())
    work.write("p.txt", "a\nthe cat sat on the mat\nthe dog ran\n")
    assert prepared("lm", prompts="p.txt")["lm"].main.samples.timed == (2,)


def test_a_prompt_is_cut_or_filled_at_its_front_and_keeps_its_start(work, prepared):
    export(work, "lm", tokenizer=tokenizer(starts=True))
    work.write("p.txt", "the cat\n<s> a dog sat\n")
    assert prompts_of(prepared("lm", prompts="p.txt")) == [[1, THE, CAT], [1, A, DOG, SAT]]
    assert prompts_of(prepared("lm", prompts="p.txt", prompt_tokens=3))[1] == [1, DOG, SAT]
    first, _ = prompts_of(prepared("lm", prompts="p.txt", prompt_tokens=200))
    assert (len(first), first[0], first[-5:]) == (200, 1, [A, DOG, SAT, THE, CAT])
    assert len(set(first)) > 100, "a repeated text would be too easy to continue"


def test_prompts_that_are_alike_once_they_are_cut_count_once(work, prepared):
    export(work, "lm", tokenizer=tokenizer())
    work.write("p.txt", "the cat sat on\na dog sat on\n")
    models = prepared("lm", prompts="p.txt", prompt_tokens=2)
    assert len(prompts_of(models)) == 1 and "only 1 of the 2 prompts" in models["lm"].notes[0]


def test_samples_is_the_number_of_seeded_prompts(work, prepared):
    work.single(plain(), keys="samples = 20")
    assert len(prompts_of(prepared())) == 20


def test_lists_in_the_suite_and_in_the_call_make_a_model_for_each_length(work, prepared):
    export(work, "lm")
    work.suite("[models.m]\npath = 'lm'\n[models.v]\npath = 'lm'\nvariant_of = 'm'")
    models = prepared("v", prompt_tokens="4,9", new_tokens=[2, 3])
    assert list(models) == ["v@p4@n2", "v@p4@n3", "v@p9@n2", "v@p9@n3"]
    assert models["v@p9@n2"].main.samples.shapes == {"prompt": [9], "continuation": [2]}
    work.suite("[models.m]\npath = 'lm'\nprompt_tokens = [4, 9]")
    assert [m.main.samples.shapes["prompt"] for m in prepared().values()] == [[4], [9]]
    assert list(prepared(new_tokens=2)) == ["m@p4", "m@p9"]
    with pytest.raises(InputError, match="named after its length"):
        prepared(prompt_tokens=2)


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({}, {"prompt_tokens": 1000}, "1000 tokens and 32 new ones exceed its context of 1024"),
        ({"config": {"n_positions": 64}}, {"new_tokens": 33}, "context of 64"),
        ({"tokenizer": tokenizer()}, {"prompts": "long.txt"}, "2000 tokens and 32 new"),
        ({"tokenizer": tokenizer()}, {"prompts": "empty.txt"}, "empty.txt has no prompts"),
        ({"tokenizer": tokenizer()}, {"prompts": "p.md"}, "Give a .txt file"),
        ({"tokenizer": tokenizer()}, {"prompts": "chat.jsonl"}, "row 1 .* write out its template"),
        ({"tokenizer": tokenizer()}, {"prompts": "cut.jsonl"}, "row 1 has half of an emoji"),
        ({"tokenizer": tokenizer()}, {"prompts": "absent.txt"}, "There is no file absent.txt"),
        ({"tokenizer": tokenizer(300)}, {}, "has 300 tokens, but the model has 256"),
        ({"tokenizer": tokenizer(100)}, {}, "has 100 tokens, but the model has 256"),
        ({}, {"prompts": "long.txt"}, "need the model's tokenizer.json"),
        ({}, {"new_tokens": 1}, "numbers from 2"),
        ({}, {"new_tokens": 8, "shape": "[1,8]"}, "are for one call"),
    ],
)
def test_a_mistake_is_named_before_anything_is_compiled(work, files, options, words):
    export(work, "lm", **files)
    work.write("long.txt", "cat " * 2000)
    work.write("empty.txt", " \n\n")
    work.write("chat.jsonl", '{"prompt": [{"role": "user", "content": "the cat"}]}')
    work.write("cut.jsonl", '{"prompt": "a \\ud83d"}')
    work.write("p.md", "the cat")
    with pytest.raises(InputError, match=words) as raised:
        work.run("lm", **options)
    assert len(str(raised.value)) < 250


def test_a_vocabulary_may_be_padded(work, prepared):
    export(work, "lm", tokenizer=tokenizer(250))
    assert prepared("lm")["lm"].main.samples.prompts == "built in"


def test_a_shape_asks_for_one_call_and_a_note_says_which(work, prepared):
    export(work, "lm")
    model = prepared("lm", shape="sequence_length=1,past_sequence_length=7")["lm"]
    assert model.main.samples.workload == "single_call"
    assert model.notes[0].endswith("one call is measured: 1 new token after 7 cached")


def test_a_decoder_that_needs_an_encoder_is_measured_by_one_call(work, prepared):
    model = plain()
    port = onnx.helper.make_tensor_value_info("encoder_hidden_states", 1, ["batch_size", 3, 4])
    model.graph.input.append(port)
    export(work, "lm", model)
    with pytest.raises(InputError, match="One call is to be measured, since this decoder needs an"):
        prepared("lm")
    (note,) = prepared("lm", shape="sequence_length=5,past_sequence_length=0")["lm"].notes
    assert note == (
        "this decoder needs an encoder, so one call is measured: 5 new tokens with nothing cached"
    )


@pytest.mark.parametrize(
    ("model", "words"),
    [(graphs.dense, "is no decoder"), (decoders.grouped_query, "leaves the size 'kv_cache_dim'")],
)
def test_prompts_for_a_model_that_cannot_generate_are_refused(work, prepared, model, words):
    export(work, "m", model())
    with pytest.raises(InputError, match=f"cannot generate, since it {words}.*--new-tokens"):
        prepared("m", new_tokens=4)


def test_a_variant_needs_the_vocabulary_and_the_context_of_its_original(work, prepared):
    export(work, "lm")
    work.suite("[models.m]\npath = 'lm'\n[models.v]\npath = 'v'\nvariant_of = 'm'")
    for variant, words in (
        (plain(vocabulary=300), "has 300 tokens, and its original 256"),
        (plain(context=40), "context of 40"),
        (graphs.dense(), "cannot generate as its original does"),
    ):
        export(work, "v", variant)
        with pytest.raises(InputError, match=words):
            prepared("v")


def test_of_optimums_three_files_the_merged_one_is_meant(work, prepared):
    for name in ("model", "with_past_model"):
        work.write(f"lm/decoder_{name}.onnx", graphs.dense())
    work.write("lm/decoder_model_merged.onnx", decoders.merged())
    work.write("lm/config.json", json.dumps({"max_position_embeddings": 20}))
    assert prepared("lm")["lm"].main.samples.shapes == {"prompt": [10], "continuation": [10]}

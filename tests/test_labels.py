"""Labelled data as people have it."""

import gzip
import json
import struct

import numpy as np
import pytest
from PIL import Image

import graphs
from classifiers import WORDS, by_colour, lookup, sentiment, write_tokenizer
from graphs import node
from inferpace.errors import InputError
from inferpace.inputs.export_folder import ExportFolder
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.suite.project import Project

pytestmark = [pytest.mark.scripted, pytest.mark.exhaustive]

CLEAN = 'text,label\ngood film,POSITIVE\n"bad , dull",NEGATIVE\ntrès fine,POSITIVE\ndull,POSITIVE\n'
COLOURS = {"red": (200, 9, 9), "green": (9, 200, 9), "blue": (9, 9, 200)}


@pytest.fixture
def texts(work):
    work.write("sst/model.onnx", sentiment())
    write_tokenizer(work, "sst")
    return work


def accuracy(work, model, **options):
    cell = work.outcome(model, **options)
    assert cell.is_right
    return cell.metrics["accuracy"].value, cell.quality.items


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r").rstrip()),
        ("a.csv", "Reviews;;\n;;\nText; Label ;\ngood film;positive;\nbad , dull;0;\n;;\n"
                  "très fine;1,0;\ndull; Positive ;\n;;\n"),
        ("a.csv", "sep=;\nlabel;sentence\n1;good film\n0;bad , dull\n1.0;très fine\n1;dull\n"),
        ("a.tsv", 'sentence\tlabel\n"good" film\t1\nbad , dull\t0\ntrès fine\t1\ndull\t1\n'),
        ("a.tsv", 'text\tlabel\n" good\t1.000000e+00\nbad\t0\nfine 12"\t1\ndull\t1\n'),
        ("a.jsonl", '{"text": "good film", "label": 1}\n{"text": "bad", "label": "NEGATIVE"}\n\n'
                    '{"label": true, "text": "fine", "id": 3}\n{"text": "dull", "label": 1.0}'),
    ],
)  # fmt: skip
def test_a_table_as_spreadsheets_save_it_gives_the_clean_ones_result(texts, name, content):
    texts.write(name, content.encode())
    assert accuracy(texts, "sst", labels=name) == (0.75, 4)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "bad,NEGATIV\n", r"a.csv, row 6: there is no class 'NEGATIV'. Did you mean 'NEG"),
        (CLEAN + "\nbad,2\n", "a.csv, row 7: there is no class 2; classes count from 0 to 1"),
        (CLEAN + "bad,-1\n", "a.csv, row 6: there is no class -1"),
        (CLEAN + "bad,\n", "a.csv, row 6 has no label"),
        (CLEAN + "bad, dull,0\n", "a.csv, row 6 has more cells than the header"),
        (CLEAN + '"bad,0\ngood,1\n', "a.csv, row 6 has a quotation mark"),
        ("text,stars\ngood,1\n", "row 2 has text, stars, but no `label`"),
        ("text,label,Label\ngood,1,0\n", "two columns called 'label'"),
        ("text,class,sentiment\ngood,1,0\n", "has both class and sentiment"),
        ("good film,1\n", "has no header"),
        ("text,label\n", "has no rows"),
        ("path,label\nlost.png,1\n", "a.csv, row 2: there is no file .*lost.png"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_mistake_in_a_table_names_its_row_and_stores_nothing(texts, content, message):
    texts.write("a.csv", content if isinstance(content, bytes) else content.encode())
    before = texts.contents()
    with pytest.raises(InputError, match=message):
        texts.outcome("sst", labels="a.csv")
    assert texts.contents() == before


@pytest.mark.parametrize(
    ("shape", "keys"),
    [({}, "batch = 3"), ({"length": 6}, ""), ({"batch": 3}, ""), ({}, "shape = '[2,5]'")],
)
def test_texts_fit_any_batch_and_length(texts, shape, keys):
    texts.write("sst/model.onnx", sentiment(**shape))
    texts.write("a.csv", CLEAN)
    texts.suite(f"[models.m]\npath = 'sst'\nlabels = 'a.csv'\nindependent = false\n{keys}")
    assert accuracy(texts, "m") == (0.75, 4)


def test_texts_need_no_labels_are_cut_to_the_models_length_and_need_its_tokenizer(texts):
    texts.write("a.txt", "good\n\n" + "film " * 99)
    cell = texts.outcome("sst", inputs="a.txt")
    assert cell.is_right and cell.baseline.samples == 2 and not cell.inputs.made_up
    texts.suite("[models.m]\npath = 'sst'\ndata = 'a.txt'")
    assert [one["input_ids"].tolist() for one in samples(texts)] == [[[2]], [[6] * 12]]
    write_tokenizer(texts, "sst", [*map(str, range(20)), *WORDS])
    with pytest.raises(InputError, match="gives the token 22, but the model has only 9"):
        texts.outcome("m")
    (texts.root / "sst/tokenizer.json").unlink()
    with pytest.raises(InputError, match="Texts need the model's tokenizer"):
        texts.outcome("m")


def samples(work):
    return list(PreparedModels(Project.find(), work.root.parent, Progress()).read("m").samples)


@pytest.fixture
def photos(work):
    """Seven images in a folder for each class. One lies in the wrong folder."""
    work.write("m.onnx", by_colour())
    for folder, colour in [*((name, name) for name in COLOURS), ("blue", "red")]:
        (work.root / "val" / folder).mkdir(parents=True, exist_ok=True)
        for name in [f"{colour}.png", f"{colour} 2.JPG"][: 1 + (folder == colour)]:
            Image.new("RGB", (20, 12), COLOURS[colour]).save(work.root / "val" / folder / name)
    work.write("val/red/.DS_Store", b"")
    work.write("val/red/Thumbs.db", b"")
    work.write("classes.txt", "\ufeffred\r\ngreen\r\nblue\r\n")
    return work


def test_a_folder_for_each_class_is_mapped_through_a_list_or_the_config(photos):
    assert accuracy(photos, "m.onnx", labels="val", classes="classes.txt") == (6 / 7, 7)
    assert accuracy(photos, "m.onnx", labels="val", classes=list(COLOURS)) == (6 / 7, 7)
    by_name = photos.outcome("m.onnx", labels="val")
    assert by_name.metrics["accuracy"].value == 3 / 7
    assert any("in the order of their folders' names" in note for note in by_name.notes)
    photos.write(
        "config.json", json.dumps({"id2label": dict(enumerate(["red, ruby", "green", "Blue"]))})
    )
    assert accuracy(photos, "m.onnx", labels="val", inputs="val") == (6 / 7, 7)
    with pytest.raises(InputError, match="2 class names for the model's 3"):
        photos.outcome("m.onnx", labels="val", classes=["red", "green"])


def test_paths_count_from_their_table_or_from_the_inputs(photos):
    rows = "\n".join(f"{name}\\{name}.png,{n}" for n, name in enumerate(COLOURS))
    photos.write("val/a.csv", f"File name,Class\n{rows}")
    photos.write("a.csv", f"path,label\n{rows}")
    assert accuracy(photos, "m.onnx", labels="val/a.csv") == (1, 3)
    assert accuracy(photos, "m.onnx", labels="a.csv", inputs="val") == (1, 3)
    assert accuracy(photos, "m.onnx", labels=[2, 2, 0], inputs="val/blue") == (1, 3)


@pytest.mark.parametrize("labels", ["val", "a.csv"])
def test_a_commit_has_its_own_labelled_files(photos, labels):
    photos.write("a.csv", "path,label\nval/red/red.png,red\nval/blue/blue.png,blue")
    keys = f"labels = '{labels}'\nclasses = 'classes.txt'"
    photos.single(by_colour(), "backends = 'onnxruntime'", keys)
    photos.track()
    photos.commit()
    (photos.root / "val/red/red.png").unlink()
    (cell,) = photos.continuous().cells
    assert cell.is_right and cell.quality.items == (7 if labels == "val" else 2)


@pytest.mark.parametrize("batch", ["", "batch = 4"])
def test_idx_files_and_arrays_are_matched_by_their_order(work, batch):
    answers = np.arange(30) % 10
    work.single(lookup(answers), keys=f"data = 'x.npy'\nlabels = 'y.npy'\n{batch}")
    np.save("x.npy", np.eye(30))
    wrong = np.where(np.arange(30) < 3, 9, answers)
    for labels in (wrong, wrong[:, np.newaxis] * 1.0, np.eye(10)[wrong], wrong.astype("S")):
        np.save("y.npy", labels)
        assert accuracy(work, "m") == (0.9, 30)
    work.write(
        "y-idx1-ubyte.gz", gzip.compress(struct.pack(">2I", 0x801, 30) + bytes(wrong.tolist()))
    )
    assert accuracy(work, "m", labels="y-idx1-ubyte.gz") == (0.9, 30)
    for count, place in (
        (29, "they end at .*y.npy, index 28"),
        (31, "y.npy, index 30 is the first"),
    ):
        np.save("y.npy", np.zeros(count))
        with pytest.raises(InputError, match=f"{count} labels for 30 items; .*{place}"):
            work.outcome("m")


@pytest.mark.parametrize("last", ["ArgMax", "logit", "probability"])
def test_an_output_may_be_the_class_itself_or_one_score(work, last):
    nodes = {
        "ArgMax": [
            node("Neg", "x", "n"),
            node("Concat", "n x", "s", axis=1),
            node("ArgMax", "s", "y", axis=1),
        ],
        "logit": [node("Identity", "x", "y")],
        "probability": [node("Sigmoid", "x", "y")],
    }
    output = (np.int64 if last == "ArgMax" else np.float32, [1, 1])
    work.write("m.onnx", graphs.model(nodes[last], {"x": [1, 1]}, {"y": output}))
    inputs = np.float32([[0.2], [0.4], [-3], [5]])
    assert accuracy(work, "m.onnx", inputs=inputs, labels=[1, 1, 0, 0]) == (0.75, 4)


def test_numbered_files_that_sort_in_two_ways_are_refused(photos):
    for number in (2, 10):
        photos.write(f"some/{number}.png", (photos.root / "val/red/red.png").read_bytes())
    with pytest.raises(InputError, match=r"10\.png comes before 2\.png, and by number after it"):
        photos.outcome("m.onnx", inputs="some", labels=[0, 1])


def test_labels_that_name_their_items_replace_the_suites_inputs(photos):
    photos.single(by_colour(), keys="data = 'val/red'\nclasses = 'classes.txt'")
    assert accuracy(photos, "m", labels="val") == (6 / 7, 7)
    assert accuracy(photos, "m", labels=["red", "blue"]) == (0.5, 2)


def by_transformers(image, shorter, crop):
    """Resizing the shorter edge and cutting out the centre, as two steps."""
    width, height = shorter * image.width // image.height, shorter
    resized = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    top, left = (height - crop) // 2, (width - crop) // 2
    return resized[top : top + crop, left : left + crop]


@pytest.mark.parametrize(
    ("config", "pixels"),
    [
        ({"size": {"shortest_edge": 8}, "crop_pct": 0.8}, lambda i: by_transformers(i, 10, 8)),
        (
            {"size": 11, "do_center_crop": True, "crop_size": {"height": 8, "width": 8}},
            lambda i: by_transformers(i, 11, 8),
        ),
        ({"size": {"height": 6, "width": 9}}, lambda i: i.resize((9, 6), Image.Resampling.BICUBIC)),
    ],
)
def test_images_follow_the_preprocessor_beside_the_model(work, config, pixels):
    image = Image.fromarray(np.random.RandomState(0).randint(0, 255, (14, 23, 3), np.uint8))
    image.save("a.png")
    work.single(by_colour("?"), keys="data = 'a.png'")
    steps = {"do_normalize": True, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2] * 3}
    work.write("preprocessor_config.json", json.dumps(config | steps | {"resample": 3}))
    expected = (np.asarray(pixels(image)) / 255 - steps["image_mean"]) / 0.2
    np.testing.assert_allclose(samples(work)[0]["x"][0], expected.transpose(2, 0, 1), atol=1e-5)


def test_no_accuracy_is_given_after_a_preprocessing_that_is_not_the_models(photos):
    photos.write("preprocessor_config.json", json.dumps({"size": 8, "do_pad": True}))
    with pytest.raises(InputError, match=r"a step that inferpace lacks \(pad\)"):
        photos.outcome("m.onnx", labels="val")
    assert any("not followed" in note for note in photos.outcome("m.onnx", inputs="val/red").notes)


def test_a_pin_from_before_the_preprocessor_was_followed_still_judges(photos):
    photos.single(by_colour(), keys="data = 'val/red'")
    photos.pin()
    config = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    photos.write("preprocessor_config.json", json.dumps(config))
    cell = photos.outcome()
    assert cell.is_right and cell.baseline.pinned and "renew it" in cell.notes[-1]


def test_the_hubs_layout_has_the_configuration_beside_the_onnx_folder(texts):
    assert ExportFolder(Project.find(), texts.root / "sst/onnx").class_names()[1] == "POSITIVE"
    assert not ExportFolder(Project.find(), texts.root / "sst/other").class_names()

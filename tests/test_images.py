"""Image files and their preprocessing."""

import gzip
import struct
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import graphs
from inferpace.errors import InputError
from inferpace.inputs.export_folder import ExportFolder
from inferpace.inputs.given import Recipe
from inferpace.inputs.samples import make_samples
from inferpace.models.graph import TensorSpec
from inferpace.suite.inputs import InputSpec
from inferpace.suite.project import Project
from inferpace.suite.schema import Suite

PIXELS = np.random.RandomState(0).randint(0, 256, (4, 5, 3), np.uint8)


def tensors(data, shape=(1, "h", "w", 3), dtype="uint8", **preprocess):
    ports = {"x": TensorSpec("x", np.dtype(dtype), shape)}
    fit = {"fit": "none"} if "h" in shape else {}
    spec = InputSpec(data=data, preprocess=fit | preprocess)
    project = Project(Path.cwd(), Suite())
    recipe = Recipe(project, spec, ports, ExportFolder(project))
    return [sample["x"] for sample in make_samples(recipe, Path("s.out"))]


def save(name, pixels=PIXELS, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name, **options)


def test_every_lossless_form_of_an_image_gives_the_same_tensor(work):
    save("fotoğraf/a.PNG")
    save("fotoğraf/bottom-up.bmp")
    save("fotoğraf/alpha.png", np.dstack([PIXELS, np.full((4, 5), 255, np.uint8)]))
    cv2.imwrite("deep.png", PIXELS[..., ::-1].astype(np.uint16) * 257)
    Path("deep.png").rename("fotoğraf/deep.png")
    save("fotoğraf/top-down.bmp", PIXELS[::-1])
    flipped = bytearray(Path("fotoğraf/top-down.bmp").read_bytes())
    flipped[22:26] = struct.pack("<i", -4)  # A negative height means that the rows run downwards.
    work.write("fotoğraf/top-down.bmp", bytes(flipped))
    for stray in ("notes.txt", "Thumbs.db", "._a.png"):
        work.write(f"fotoğraf/{stray}", "no image")
    np.testing.assert_equal(tensors("fotoğraf"), [PIXELS[None]] * 5)


def test_a_jpeg_is_turned_as_its_exif_says_and_grey_fills_three_channels(work):
    upright = np.kron(np.array([[0, 255]], np.uint8), np.ones((8, 8), np.uint8))
    (exif := Image.Exif())[0x0112] = 6
    save("turned.JPG", np.rot90(upright), exif=exif, quality=100)
    (tensor,) = tensors("turned.JPG")
    np.testing.assert_allclose(tensor[0], np.dstack([upright] * 3), atol=2)


def test_scale_mean_std_colour_and_layout(work):
    save("a.png")
    keys = {"colour": "BGR", "scale": 0.5, "mean": [1, 2, 3], "std": 4}
    (tensor,) = tensors("a.png", (1, 3, 4, 5), "float32", **keys)
    np.testing.assert_allclose(
        tensor[0], ((PIXELS[..., ::-1] / 2 - [1, 2, 3]) / 4).transpose(2, 0, 1)
    )
    (grey,) = tensors("a.png", (1, 1, 4, 5), "float32")
    np.testing.assert_allclose(grey[0, 0], PIXELS @ [0.299, 0.587, 0.114] / 255, atol=0.003)


def test_resize_crop_and_letterbox(work):
    save("wide.png", np.tile(np.array([10, 20, 30, 40, 50, 60], np.uint8), (2, 1)))

    def fitted(height, width, fit):
        return tensors("wide.png", (1, 1, height, width), fit=fit, filter="nearest")[0][
            0, 0
        ].tolist()

    assert fitted(2, 2, "resize") == [[20, 50]] * 2
    assert fitted(2, 2, "crop") == [[30, 40]] * 2
    assert [row[0] for row in fitted(4, 6, "letterbox")] == [128, 10, 10, 128]


def test_regions_are_items_and_repeat_to_fill_a_batch(work):
    save("a.png")
    (batch,) = tensors("a.png", (3, 2, 2, 3), regions=[[0, 0, 2, 2], [3, 1, 2, 2]])
    np.testing.assert_equal(batch, [PIXELS[:2, :2], PIXELS[1:3, 3:], PIXELS[:2, :2]])


def test_idx_files_are_read_and_their_labels_left(work):
    digits = PIXELS.transpose(2, 0, 1)
    content = struct.pack(">4I", 0x803, 3, 4, 5) + digits.tobytes()
    work.write("mnist/t10k-images-idx3-ubyte.gz", gzip.compress(content))
    work.write("mnist/t10k-labels-idx1-ubyte", b"\0\0\x08\x01")
    np.testing.assert_equal(tensors("mnist", (1, 1, 4, 5)), digits[:, None, None])


def test_nv12_frames_are_converted(work):
    red, grey = bytes([81] * 8 + [90, 240] * 2), bytes([126] * 8 + [128] * 4)
    work.write("two.nv12", red + grey)
    first, second = tensors("two.nv12", frame=[4, 2])
    np.testing.assert_allclose([first[0, 0, 0], second[0, 1, 3]], [[255, 0, 0], [128] * 3], atol=2)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("cut.png", {}, r"cut\.png is damaged"),
        ("cut.jpg", {}, r"cut\.jpg is damaged"),
        ("void.bmp", {}, r"void\.bmp is damaged"),
        ("empty", {}, "no inputs in empty"),
        ("a.png", {"regions": [4, 0, 2, 2]}, r"outside .*a\.png, which is 5×4"),
        ("odd.nv12", {"frame": [4, 2]}, r"odd\.nv12 has 13 bytes.* has 12"),
        ("odd.nv12", {}, r"odd\.nv12 is raw NV12"),
        ("cut-idx3-ubyte", {}, "cut-idx3-ubyte is truncated"),
        ("a.png", {"mean": 1}, "uint8 without"),
    ],
)
def test_a_bad_file_is_named(work, name, keys, message):
    save("a.png")
    for cut in ("cut.png", "cut.jpg"):
        save(cut, np.tile(PIXELS, (40, 40, 1)))
        work.write(cut, Path(cut).read_bytes()[: Path(cut).stat().st_size // 2])
    Path("empty").mkdir()
    work.write("void.bmp", b"")
    work.write("odd.nv12", bytes(13))
    work.write("cut-idx3-ubyte", struct.pack(">4I", 0x803, 2, 4, 5) + bytes(30))
    with pytest.raises(InputError, match=message):
        tensors(name, **keys)


def test_a_folder_needs_no_suite_and_the_assumptions_are_printed(work):
    save("photos/a.png")
    work.write("m.onnx", graphs.image_net())
    done = work.cli("run", "m.onnx", "--inputs", "photos/", "--only", "drift")
    assert done.returncode == 0
    assert "assumed for 'x': resize to 8×8, RGB, 0 to 1, NCHW, float32" in done.stdout


def test_a_slightly_changed_image_no_longer_matches_its_pin(work):
    save("a.png")
    work.single(graphs.image_net(), keys="data = 'a.png'")
    work.pin()
    save("a.png", PIXELS ^ 1)
    with pytest.raises(InputError, match="no longer matches its pin"):
        work.outcome()


def test_memory_does_not_grow_with_the_number_of_images(work):
    work.write("m.onnx", graphs.image_net((1, 3, 256, 256)))
    peaks = []
    for count in (1, 10, 100):
        for number in range(count):
            save(f"photos/{number}.png", PIXELS + np.uint8(number))
        tracemalloc.start()
        assert work.outcome("m.onnx", inputs=Path("photos")).is_right
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Ten of the 90 further samples: more than Python's own tables take when they happen to grow.
    assert peaks[2] - peaks[1] < 10 * 3 * 256 * 256 * 4


def test_end_to_end_includes_the_preprocessing_and_is_tracked_by_asv(work):
    save("large.png", np.tile(PIXELS, (300, 300, 1)))
    work.single(
        graphs.image_net(), "backends = 'onnxruntime'", "data = 'large.png'\nend_to_end = true"
    )
    figures = work.outcome(only="latency,end_to_end", quick=True).metrics
    assert figures["end_to_end"].value > figures["latency"].value
    work.track()
    assert work.asv("run", "-b", "end_to_end", "-a", "rounds=1").returncode == 0
    (file,) = work.root.glob("results/*/*-asv-*.json")
    assert work.json(file)["results"]["latency.EndToEnd.track_end_to_end"][0][0] > 0

"""What cannot fit is refused before it is allocated, and what fits is not copied."""

import io
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphs
from inferpace.cells import Precision
from inferpace.drift import noise, perturbing
from inferpace.drift.judging import judge
from inferpace.drift.tolerance import Tolerance
from inferpace.errors import InputError
from inferpace.inputs.samples import adapt, store_samples
from inferpace.models import onnx_format, onnx_rewriting
from inferpace.models.loading import reshaped_for
from inferpace.plan.preparing import PreparedModels
from inferpace.progress import Progress
from inferpace.suite.project import Project
from inferpace.system import cgroups
from inferpace.system import limits as room

MB = 10**6


@contextmanager
def allocating_at_most(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def header(*shape):
    stream = io.BytesIO()
    about = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, about)
    return stream.getvalue()


def png(width, height):
    def chunk(kind, data=b""):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    size = struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("listing", "limits"),
    [
        ("0::/", {"memory.max": 64 * MB}),
        ("0::/job/step", {"job/memory.max": 64 * MB, "job/step/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 64 * MB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 64 * MB}),
    ],
)
def test_the_limit_of_a_container_or_batch_job_is_found(work, listing, limits):
    work.write("proc/self/cgroup", listing)
    for name, limit in limits.items():
        work.write(f"sys/fs/cgroup/{name}", f"{limit}\n")
    assert room.memory_limit(work.root) == 64 * MB
    assert room.memory_limit(work.root / "no cgroups") > 64 * MB


@pytest.mark.parametrize(
    ("listing", "files", "quota"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("2:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": 50, "cpu/a/cpu.cfs_period_us": 25}, 2),
        ("2:cpu:/unseen", {"cpu/cpu.cfs_quota_us": 300, "cpu/cpu.cfs_period_us": 100}, 3),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, None),
    ],
)
def test_the_cpu_quota_of_any_group_above_counts(work, listing, files, quota):
    work.write("proc/self/cgroup", listing)
    for name, text in files.items():
        work.write(f"sys/fs/cgroup/{name}", f"{text}\n")
    assert cgroups.cpu_quota(work.root) == quota


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("shape = '[1,3,4000,4000]'", r"A sample of x\[1,3,4000,4000\] needs 768 MB .* 200 MB"),
        (f"shape = '[{10**17},3,{10**17},8]'", "over 10¹² GB"),
        (f"shape = '[{10**19},3,8,8]'", "a smaller size"),
        ("batch = 100_000", "smaller shape"),
        ("shape = '[1,3,1000,1000]'\nsamples = 1_000_000", "temporary files.*Lower `samples`"),
        ("samples = 1_000_000_000_000", "less than or equal to 1000000"),
        ("data = 'huge.npy'", r"huge\.npy needs 1536 MB"),
        ("data = 'huge.npz'", r"huge\.npz needs 1536 MB"),
        ("data = 'huge.png'", "an image of 30000×20000"),
        ("data = 'huge-idx3-ubyte'", "an image of 30000×20000"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(work, monkeypatch, keys, message):
    monkeypatch.setattr(room, "memory_limit", lambda: 200 * MB)
    work.write("huge.npy", header(10**6, 1, 3, 8, 8))
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.write("huge.npy", "x.npy")
    work.write("huge.png", png(30000, 20000))
    work.write("huge-idx3-ubyte", struct.pack(">4I", 0x803, 1, 20000, 30000))
    work.single(graphs.image_net(), keys=keys)
    with allocating_at_most(20 * MB), pytest.raises(InputError, match=message):
        PreparedModels(Project.find(), work.root, Progress()).read("m")


def test_a_batch_of_an_open_axis_counts_whole(work, monkeypatch):
    monkeypatch.setattr(room, "memory_limit", lambda: 200 * MB)
    work.single(graphs.dense(batch="N"), keys="batch = 1_000_000")
    with allocating_at_most(20 * MB), pytest.raises(InputError, match="A batch of 1000000"):
        PreparedModels(Project.find(), work.root, Progress()).read("m")


@pytest.mark.parametrize("shape", [(4 * MB,), (MB // 2, 8)])
def test_a_large_output_is_judged_without_a_copy(shape):
    expected = {"y": np.random.default_rng(0).random(shape, np.float32)}
    actual = {"y": expected["y"].copy()}
    actual["y"].flat[-1] += 1
    with allocating_at_most(expected["y"].nbytes / 3):
        drift = judge([(expected, actual)], {"y": Tolerance(max_abs=0.5)}, Precision.F32)
        moves = noise.Moves(steps_are_noise=True)
        moves.add(expected["y"], [actual["y"]])
        summary = noise.Noise.assumed([expected]).outputs["y"]
    assert drift.mismatches[0].size == moves.largest == pytest.approx(1)
    assert summary.high == expected["y"].max()


def test_external_weights_are_nudged_and_reshaped_without_being_loaded(tmp_path):
    names = ["x", *(f"h{n}" for n in range(15)), "y"]
    nodes = [graphs.node("MatMul", f"{names[n]} w{n}", names[n + 1]) for n in range(16)]
    stored = {f"w{n}": graphs.weights(512, 512, seed=n) for n in range(16)}
    path, perturbed, opened = (tmp_path / name for name in ("m.onnx", "perturbed", "opened"))
    perturbed.mkdir()
    opened.mkdir()
    model = graphs.model(nodes, {"x": [1, 512]}, {"y": [1, 512]}, stored)
    onnx.save(model, path, save_as_external_data=True, location="m.data")
    before = (tmp_path / "m.data").read_bytes()
    nudge = partial(perturbing.perturbed, ulps=2, random=np.random.RandomState(0))
    with allocating_at_most(len(before) / 3):
        moved = onnx_rewriting.rewrite_weights(path, nudge, perturbed)
        wide = reshaped_for(onnx_format.inspect(path), {"x": (4, 512)}, opened)
    assert (tmp_path / "m.data").read_bytes() == before
    assert wide.inferred == {"y": (4, 512)} and wide.files[1].read_bytes() == before
    for tensor in onnx.load(moved).graph.initializer:
        gaps = np.abs(onnx.numpy_helper.to_array(tensor) - stored[tensor.name])
        assert np.allclose(gaps / np.abs(np.spacing(stored[tensor.name])), 2, atol=1)


def test_a_shape_in_an_external_file_still_stops_a_reshape(tmp_path):
    model = graphs.image_net(fixed_flatten=True)
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(InputError, match=r"would turn \[1, 10, 9, 9\] into \[1, 640\]"):
        reshaped_for(onnx_format.inspect(path), {"x": (1, 3, 9, 9)}, tmp_path)


def test_samples_are_written_again_only_for_another_type(work):
    samples = store_samples(Path("own.npz"), [{"x": np.ones((1, 32), np.float32)}])
    same, half, wide = (
        onnx_format.inspect(work.write("m.onnx", model)).inputs
        for model in (graphs.dense(), graphs.dense(dtype=graphs.F16), graphs.dense(batch=2))
    )
    assert adapt(samples, same, Path("new.npz")).path == samples.path
    assert next(iter(adapt(samples, half, Path("new.npz"))))["x"].dtype == np.float16
    with pytest.raises(InputError, match="where the model takes"):
        adapt(samples, wide, Path("new.npz"))

"""Kills, full and read-only disks, broken downloads, and what a run must never do."""

import hashlib
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

import graphs
from conftest import BIN
from fleets import command_of, until
from inferpace.errors import Status
from inferpace.system.files import cache_folder
from scripts import kills

TOP = "backends = ['onnxruntime']\n"
TWO = TOP + "[models.a]\npath = 'm.onnx'\n[models.b]\npath = 'm.onnx'\n"


@contextmanager
def mounted(folder, options):
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)


def begin(*arguments):
    command = [BIN / "inferpace", *arguments]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_kills_at_random_moments(work):
    kills.prepare(work.root)
    assert list(kills.troubles(work.root, 2)) == []


def test_a_full_disk_damages_nothing_and_the_results_are_still_shown(work):
    work.write("m.onnx", graphs.dense())
    work.suite(TWO)
    with mounted(work.root / "results", "size=64k") as disk:
        assert work.run("a").exit_code == 0
        before = work.contents()
        room = os.statvfs(disk)
        (disk / "filler").write_bytes(bytes((room.f_bavail - 1) * room.f_bsize))
        done = work.cli("run", "--quick", "--only", "latency,drift")
        (disk / "filler").unlink()
        assert (done.returncode, done.stdout.count("onnxruntime CPU")) == (3, 2)
        assert "could not be saved: No space left" in done.stdout
        assert work.contents() == before


def test_a_full_temporary_folder_is_no_crash_of_the_runtime(work, tmp_path):
    repeats = {"n": graphs.np.array([1, 10_000])}
    wide = graphs.model(
        [graphs.node("Tile", "x n", "y")], {"x": [1, 32]}, {"y": [1, None]}, repeats
    )
    work.single(wide, top=TOP)
    work.pin()
    with mounted(tmp_path / "small", "size=1m") as disk:
        done = work.cli("run", "--only", "drift", TMPDIR=str(disk))
    assert (done.returncode, "The temporary folder is full" in done.stdout) == (2, True)
    assert not (work.root / "results").exists()


def test_a_read_only_folder_is_refused_before_anything_is_measured(work):
    work.single(graphs.dense(), top=TOP)
    with mounted(work.root / "results", "ro"):
        done = work.cli("run")
    assert (done.returncode, "Measuring" in done.stdout) == (2, False)
    assert "Cannot write" in done.stdout


def test_an_interrupted_download_is_not_kept_and_the_next_one_works(work):
    content, answers = graphs.dense(seed=7).SerializeToString(), []

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if answers else content[:999])
            answers.append(self.path)

    digest = hashlib.sha256(content).hexdigest()
    with HTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/m.onnx"
        work.suite(f"{TOP}[models.m]\nurl = '{url}'\nsha256 = '{digest}'")
        first = work.outcome()
        assert not any((cache_folder() / "downloads" / digest).iterdir())
        second = work.outcome()
        server.shutdown()
    assert (first.status, second.status) == (Status.UNAVAILABLE, Status.OK)


def test_two_runs_at_once_both_enter_the_history(work):
    work.write("m.onnx", graphs.dense())
    work.suite(TWO)
    work.track()
    runs = [begin("run", model, "--only", "drift") for model in "ab"]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    (file,) = work.root.glob("results/*/*-inferpace-*.json")
    assert work.json(file)["results"]["drift.Drift.track_broken"][0] == [0, 0]


def test_a_worker_that_the_kernel_kills_for_memory_costs_its_cell(work):
    work.single(graphs.dense(), top="backends = ['onnxruntime', 'opencv']")
    run = begin("run", "--quick", "--only", "latency", "--json", "r.json")
    (worker,) = until(lambda: [child for child in run.children() if "opencv" in command_of(child)])
    worker.kill()
    assert "killed by SIGKILL (out of memory?)" in run.communicate()[0]
    assert [cell["status"] for cell in work.json("r.json")["cells"]] == ["ok", "crashed"]


def test_no_command_opens_a_connection_or_unpickles(work):
    work.single(graphs.dense())
    work.track()
    # Python imports this into every process, the workers too.
    spy = f"""
        import sys
        WATCHED = ("socket.connect", "socket.getaddrinfo", "socket.sendto", "pickle.find_class")
        def note(event, details):
            if event in WATCHED:
                print(event, details, file=open({str(work.root / "seen")!r}, "a"))
        sys.addaudithook(note)
    """
    spying = {"PYTHONPATH": str(work.write("spy/sitecustomize.py", spy).parent)}
    for command in (["run", "--quick"], ["merge", "results"], ["report", "--no-asv"]):
        assert work.cli(*command, **spying).returncode == 0
    assert not (work.root / "seen").exists()
    work.program("python", "-c", "import pickle; pickle.loads(pickle.dumps(print))", **spying)
    assert (work.root / "seen").exists()

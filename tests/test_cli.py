"""The real program, as a user calls it."""

import json
import os

import numpy as np
import pytest

import graphs

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def test_a_file_needs_no_configuration(work):
    work.write("[red]a model with a rather long name, as exporters like them.onnx", graphs.dense())
    (file,) = work.root.glob("*.onnx")
    done = work.cli("run", file, "--json", "out/r.json")
    assert done.returncode == 0
    table, _, remarks = done.stdout[done.stdout.index("model  ") :].partition("largest error\n")
    assert "own clock" not in remarks
    assert max(map(len, table.splitlines())) <= 100
    assert "[red]a model" in table and "±" in table and "…" not in table
    report = work.json("out/r.json")
    assert report["format"] == 1
    assert [cell["status"] for cell in report["cells"]] == ["ok"] * 3
    (fastest,) = [cell for cell in report["cells"] if cell["fastest"]]
    assert f"* {fastest['backend']} CPU" in table
    latency = fastest["metrics"]["latency"]
    assert latency["low"] <= latency["value"] <= latency["high"]
    assert (latency["unit"], len(latency["samples"])) == ("seconds", 5)
    own = report["cells"][0]["metrics"]
    assert 0 < own["latency_runtime"]["value"] < own["latency"]["value"]
    (record,) = work.root.glob("results/records/*.jsonl")
    lines = [json.loads(line) for line in record.read_text().splitlines()]
    assert [line["metrics"] for line in lines] == [cell["metrics"] for cell in report["cells"]]
    assert all(process["calls"] for line in lines for process in line["processes"])


def test_each_cell_that_is_not_ok_gets_a_line(work):
    work.single(graphs.antialiased_resize(), top="backends = ['openvino']")
    done = work.cli("run", "--only", "drift", "-d", "cpu", "-d", "gpu.9")
    assert done.returncode == 1
    assert "m / openvino / CPU: drifted: 'y' has max_abs" in done.stdout
    assert "m / openvino / GPU.9: unavailable" in done.stdout


def test_mistakes_are_short_and_change_no_stored_file(work):
    np.save("x.npy", np.zeros((1, 32)) + 0.5)
    work.single(graphs.dense(), keys="data = 'x.npy'")
    work.track()
    np.save("x.npy", np.ones((1, 32)))
    work.write("cut.onnx", graphs.dense().SerializeToString()[:2000])
    work.write("pointer.onnx", LFS_POINTER)
    work.write("typo.toml", "[models.m]\npth = 'm.onnx'")
    work.write("hash.toml", f"[models.m]\npath = 'm.onnx'\nsha256 = '{'0' * 64}'")
    before = work.contents()
    for arguments, cause, fix in [
        (["absent.onnx"], "no file absent.onnx", "Check the path"),
        (["cut.onnx"], "truncated", "export it again"),
        (["pointer.onnx"], "Git LFS pointer", "git lfs pull"),
        (["m.onnx", "--shape", "[1,33]"], "does not fit the input x[1,32]", "dynamic axes"),
        (["--suite", "typo.toml"], "no key 'pth'", "'path'"),
        (["--suite", "hash.toml"], "does not have the sha256", "put its hash in the suite"),
        ([], "'x' no longer matches its pin", "inferpace baseline pin m"),
        (["m.onnx", "--only", "speed"], "'speed'", "latency"),
        (["m.onnx", "--json", "."], "Cannot write", "another place"),
    ]:
        done = work.cli("run", *arguments)
        message = done.stdout[done.stdout.index("error:") :]
        assert done.returncode == 2
        assert cause in message and fix in message and len(message) < 450
    assert work.contents() == before


def test_baseline_commands_say_what_they_did(work):
    work.single(graphs.dense())
    assert work.cli("baseline", "status").returncode == 3
    assert "3 samples, by onnxruntime" in work.cli("baseline", "pin").stdout
    assert work.cli("baseline", "status").returncode == 0


def test_devices_lists_every_backend(work):
    assert work.cli("devices", "--json", "d.json").returncode == 0
    offers = work.json("d.json")["backends"]
    assert [("CPU" in offer["devices"], bool(offer["version"])) for offer in offers][:3] == [
        (1, 1)
    ] * 3
    assert all("conda-forge" in offer["reason"] for offer in offers[3:5])
    assert offers[5]["backend"] == "pytorch"


def test_help_imports_nothing_heavy(work):
    done = work.cli("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stdout.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "rich.console", "asv"}


@pytest.mark.parametrize("variable", ["OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY"])
def test_importing_the_package_turns_telemetry_off(work, monkeypatch, variable):
    monkeypatch.delitem(os.environ, variable)
    code = f"import inferpace, os; print(os.environ['{variable}'])"
    assert work.program("python", "-c", code).stdout.strip() == "1"

"""Sweeps over a real sshd and a real Slurm."""

import json
import os
import signal
import subprocess
from collections import Counter

import numpy as np
import psutil
import pytest

import decoders
import graphs
from classifiers import changed, lookup
from conftest import BIN
from fleets import Cluster, Hosts, are_gone, command_of, end, program, running, until
from inferpace.remote.platforms import Platform, harness_requirements

ODD = 'it\'s $(touch pwned) "m"'
TOP = "backends = ['onnxruntime']\nthreads = 1\n"
pytestmark = pytest.mark.xdist_group("fleet")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with running(Hosts, tmp_path_factory.mktemp("ssh")) as started:
        yield started


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(Cluster, tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture
def two(work):
    """A tracked repository with two models."""
    work.write("a $(b).onnx", graphs.dense())
    work.suite(
        TOP + "".join(f"[models.{json.dumps(n)}]\npath = 'a $(b).onnx'\n" for n in (ODD, "z"))
    )
    work.track()
    return work


def start(work, *arguments, prefix=(), env=None):
    return psutil.Popen(
        [*prefix, BIN / "inferpace", "sweep", *arguments],
        cwd=work.root,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(sweep):
    output = sweep.communicate(timeout=240)[0]
    print(output)
    assert "Traceback" not in output
    return sweep.returncode, output


def wait_for(sweep, words):
    assert any(words in line for line in iter(sweep.stdout.readline, ""))


def over_ssh(work, hosts, names, *options):
    return start(work, "--hosts", names, "--ssh-config", hosts.config, *options)


def on_slurm(work, cluster, features, *options):
    return start(work, "--slurm", features, *options, prefix=cluster.inside, env=cluster.env)


def kept(work):
    files = work.root.glob("results/records/*.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def once_each(*machines):
    return Counter((machine, model) for machine in machines for model in (ODD, "z"))


def tally(work):
    return Counter((line["machine"], line["model"]) for line in kept(work))


def test_hosts_are_judged_by_one_pin_and_get_each_file_once(two, hosts):
    two.write("a $(b).onnx", graphs.scaled(graphs.dense(), 1.01))
    commit, odd_host = two.commit(), "a $(touch pwned) 'host'"
    code, output = finish(over_ssh(two, hosts, odd_host, "--only=drift"))
    assert (code, output.count("Sending models/")) == (1, 1)
    assert {(line["status"], line["commit"]) for line in kept(two)} == {("drifted", commit)}
    assert list(two.root.glob(f"results/{odd_host}/{commit[:8]}-*.json"))

    two.write("a $(b).onnx", graphs.dense())
    code, output = finish(over_ssh(two, hosts, "a,b", "--quick", "--json=out.json"))
    assert code == 0
    assert "speed-up against a" in output and "1.00×" in output
    assert tally(two) == once_each(odd_host, "a", "b")
    assert len({line["baseline"]["outputs_sha256"] for line in kept(two)}) == 1
    assert [cell["machine"] for cell in two.json("out.json")["cells"]] == ["a", "a", "b", "b"]
    assert 'data-of="b"' in (two.report().folder / "index.html").read_text()

    code, output = finish(over_ssh(two, hosts, "a", "--only=drift", "z"))
    assert (code, "Sending" in output, tally(two)["a", "z"]) == (0, False, 2)
    assert not [*two.root.rglob("pwned"), *hosts.config.parent.glob("*/pwned")]


def test_a_variant_is_sent_only_if_its_accuracy_holds(work, hosts):
    labels = np.arange(400) % 10
    np.save("x.npy", np.eye(400, dtype=np.int8))
    np.save("y.npy", labels)
    keys = "data = 'x.npy'\nlabels = 'y.npy'\nsamples = 2\nmax_drop = '2%'"
    # The good one's only flip is in one of the two samples, which alone would give no verdict.
    for name, lost in (("good", 1), ("bad", 40)):
        work.write(f"{name}.onnx", lookup(changed(labels, lost, start=100), quantised=True))
        keys += f"\n[models.{name}]\npath = '{name}.onnx'\nvariant_of = 'm'"
    work.single(lookup(labels), "backends = 'onnxruntime'", keys)
    code, output = finish(over_ssh(work, hosts, "a", "--only=drift"))
    assert code == 3 and "bad was sent nowhere: its accuracy is worse" in output
    assert {line["model"]: line["status"] for line in kept(work)} == {"m": "ok", "good": "ok"}


def test_a_decoder_travels_with_its_prompts_tokenizer_and_configuration(work, hosts):
    files = {"tokenizer": decoders.tokenizer(), "config": {"head_dim": 16}}
    decoders.export(work, "lm", decoders.grouped_query(), **files)
    work.write("my prompts.txt", "the cat sat\na dog ran under the tree\nthen\n")
    options = "lm", "--backend=onnxruntime", "--prompts=my prompts.txt", "--new-tokens=4"
    code, output = finish(over_ssh(work, hosts, "a", *options, "--quick", "--requests=2"))
    (line,) = kept(work)
    assert (code, line["status"]) == (0, "ok") and "per_token" in output
    assert line["generation"] == {"prompts": "given", "prompt_tokens": 3, "new_tokens": 4}


def test_a_host_that_is_down_or_unknown_is_named(two, hosts):
    code, output = finish(over_ssh(two, hosts, "down,stranger,new,careless,a", "--only=drift"))
    assert code == 3
    assert "Failed: down: " in output
    assert "Failed: stranger: its host key is unknown" in output
    assert "Failed: new: its host key is unknown" in output
    assert "Failed: careless: the SSH configuration names no file of known" in output
    assert tally(two) == once_each("a")


def test_missing_files_of_keys_are_passed_over_as_by_openssh_also_on_a_jump_host(two, hosts):
    subprocess.run([program("ssh"), "-F", hosts.config, "behind", "true"], check=True)
    assert finish(over_ssh(two, hosts, "behind", "--only=drift"))[0] == 0


@pytest.mark.parametrize("mishap", ["dies", "freezes"])
def test_a_host_that_is_lost_midway_is_made_up_for_later(two, hosts, mishap):
    options = "a,b", "--only=latency", "--host-timeout=6"
    sweep = over_ssh(two, hosts, *options)
    wait_for(sweep, f"b: Finished {ODD}")
    theirs = hosts.processes("b")
    if mishap == "dies":
        end([process for process in theirs if "sys.stdin.buffer.read" in command_of(process)])
    else:
        end(theirs, signal.SIGSTOP)
    code, output = finish(sweep)
    end(theirs, signal.SIGCONT)
    assert code == 3
    assert "Failed: b: " in output and "not measured: z" in output
    until(lambda: are_gone(theirs), 30)
    assert tally(two) == once_each("a", "b") - Counter([("b", "z")])
    code, output = finish(over_ssh(two, hosts, *options))
    assert (code, output.count("Measuring"), tally(two)) == (0, 1, once_each("a", "b"))


def test_a_host_stops_when_the_sweep_is_killed(two, hosts):
    sweep = over_ssh(two, hosts, "a")
    wait_for(sweep, "a: Measuring")
    theirs = hosts.processes("a")
    sweep.kill()
    sweep.communicate()
    assert theirs and until(lambda: are_gone(theirs), 20)


def test_a_host_runs_the_pinned_release_and_can_tune(work, hosts, old_python):
    work.single(graphs.dense(), top=TOP)
    work.write("runtimes.txt", "onnxruntime==1.18.0")
    options = "--tune", "--quick", "--batch=1,2", "--only=drift,throughput"
    code, output = finish(over_ssh(work, hosts, "a", *options))
    assert (code, "m, for throughput: onnxruntime CPU" in output) == (0, True)
    assert {line["effective"]["version"] for line in kept(work)} == {"1.18.0"}


@pytest.mark.parametrize(
    "host",
    [Platform("3.12", "linux", "aarch64", "2.35"), Platform("3.13", "darwin", "arm64", "", "14.0")],
)
def test_the_harness_has_wheels_for_other_architectures(old_python, host):
    texts = "\n".join(line.text for line in harness_requirements([]))
    command = [BIN / "uv", "pip", "compile", "-", "--only-binary=:all:", *host.options]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
    done = subprocess.run(command, input=texts, env=variables, capture_output=True, text=True)
    assert "openvino==" in done.stdout, done.stderr


def test_slurm_runs_each_feature_and_splits_the_models_over_its_nodes(two, cluster):
    def jobs():
        return set(cluster.ask("squeue", "-h", "--states=all", "-o%i %f %h").splitlines())

    earlier = jobs()
    code, _ = finish(on_slurm(two, cluster, "old,any", "--only=drift"))
    assert (code, tally(two)) == (0, once_each("old", "any"))
    submitted = [job.partition(" ")[2] for job in jobs() - earlier]
    assert sorted(submitted) == ["any NO", "any NO", "old NO"]
    assert "Did you mean 'new'" in finish(on_slurm(two, cluster, "neww"))[1]


@pytest.mark.parametrize("mishap", ["killed", "requeued"])
def test_a_slurm_job_that_is_killed_or_runs_twice(two, cluster, mishap):
    options = "old,new", "--only=latency,throughput"
    sweep = on_slurm(two, cluster, *options)
    wait_for(sweep, f"new: Finished {ODD}")
    job = cluster.ask("squeue", "-h", "-wn2", "-o%i").strip()
    theirs = [p for p in psutil.process_iter() if str(two.root) in command_of(p)]
    if mishap == "killed":
        cluster.ask("scancel", "--full", f"--signal={signal.SIGKILL.value}", job)
    else:
        cluster.ask("scontrol", "requeue", job)
    code, output = finish(sweep)
    assert (code, f"Failed: new: job {job}" in output) == (3, True)
    assert theirs and until(lambda: are_gone(theirs) and not cluster.ask("squeue", "-h"), 20)
    assert max(tally(two).values()) == 1
    missing = (once_each("old", "new") - tally(two)).total()
    code, output = finish(on_slurm(two, cluster, *options))
    assert (code, output.count("Measuring"), tally(two)) == (0, missing, once_each("old", "new"))


@pytest.mark.parametrize("carrier", ["ssh", "slurm"])
def test_each_machine_measures_a_changed_cell_in_turns_with_its_last_version(
    work, request, carrier, old_python
):
    def swept():
        if carrier == "ssh":
            sweep = over_ssh(work, request.getfixturevalue("hosts"), "a", "--only=memory")
        else:
            sweep = on_slurm(work, request.getfixturevalue("cluster"), "old", "--only=memory")
        assert finish(sweep)[0] == 0
        return max(kept(work), key=lambda line: line["run"]["id"])

    work.single(graphs.dense(), top=TOP)
    work.write("runtimes.txt", "onnxruntime==1.18.0")
    work.track()
    first = swept()
    work.commit()
    same = swept()
    assert same["history"]["levels"] == first["history"]["levels"]
    (work.root / "runtimes.txt").write_text("onnxruntime")
    work.commit()
    changed = swept()
    (link,) = changed["history"]["links"]
    assert (link["base"], link["head"]) == (same["commit"], changed["commit"])
    level = first["metrics"]["memory"]["value"] * link["changes"]["memory"]["ratio"]
    assert changed["history"]["levels"]["memory"]["value"] == pytest.approx(level)
    assert len(kept(work)) == 3

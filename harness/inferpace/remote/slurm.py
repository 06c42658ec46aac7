"""Exclusive Slurm jobs, for each feature of the nodes. They share our file system and Python."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import submitit

from inferpace.errors import InputError, suggest
from inferpace.remote.agent import ORDERLY_EXITS, Tail, lay_out, supervised, tails_of
from inferpace.remote.jobs import Bundle, Listener, Lost, RemoteJob

_POLL_SECONDS = 1.0
_ORPHANED_SECONDS = 300
"""Longer than a network file system keeps a stale time."""
_CONTROLLER_TIMEOUTS = 10
"""How long Slurm's controller may be silent, as a multiple of the timeout."""
_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "RESIZING")
_OUT_OF_SERVICE = ("down", "drain", "fail", "inval")
_COPIES = "copies"
"""Slurm may start a job again while it still runs. Each copy adds a line to this file."""


@dataclass
class _SlurmJob:
    id: str
    feature: str
    listener: Listener
    folder: Path
    tails: dict[str, Tail]
    state: str = ""
    stranded_since: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Slurm:
    """Runs each job on the nodes that have its feature, with a node to each Slurm job."""

    workspace: Path
    """A folder that the nodes see too."""
    interpreters: Mapping[str, str]
    timeout: float

    @property
    def runtimes(self) -> object:
        """Plain data that says which interpreters the nodes use."""
        return self.interpreters

    def carry_out(self, bundle: Bundle, jobs: Sequence[RemoteJob]) -> None:
        """Share each job's models among its nodes, and relay the results until all have ended."""
        cache = self.workspace / "trees"
        mounts = {name: tree.cached_in(cache) for name, tree in bundle.mounts.items()}
        self.workspace.mkdir(parents=True, exist_ok=True)
        active: list[_SlurmJob] = []
        with tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as scratch:
            try:
                for job in jobs:
                    width = min(len(job.models), max(1, _working_nodes().get(job.name, 0)))
                    for share in range(width):
                        folder = Path(tempfile.mkdtemp(dir=scratch))
                        lay_out(folder, bundle.suite_texts(self.interpreters), mounts)
                        active += _submit(job, job.models[share::width], folder)
                while active:
                    time.sleep(_POLL_SECONDS)
                    active = self._poll(active)
            finally:
                _cancel(active)

    def _poll(self, jobs: list[_SlurmJob]) -> list[_SlurmJob]:
        """The jobs that go on. submitit's own states need accounting, which a cluster may lack."""
        try:
            listed = _ask("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T")
            states = dict(line.split() for line in listed)
            nodes = _working_nodes()
        except InputError as error:  # The jobs go on while their controller restarts.
            states = {job.id: job.state or "PENDING" for job in jobs}
            nodes = None
            jobs[0].listener.note_output(str(error))
        alive = []
        for job in jobs:
            try:
                if self._is_alive(job, states.get(job.id, "GONE"), nodes):
                    alive.append(job)
            except Lost as error:
                job.listener.fail(f"job {job.id}: {error}")
                _cancel([job])
        return alive

    def _is_alive(self, job: _SlurmJob, state: str, nodes: Mapping[str, int] | None) -> bool:
        """Relay a job's news, and say if it goes on. `nodes` is None while Slurm is silent."""
        (job.folder / "wanted").touch()
        if state != job.state:
            job.state = state
            job.listener.announce(f"Job {job.id} is {state.lower()}")
        for line in job.tails["record"]:
            job.listener.receive(line)
        for line in job.tails["activity"]:
            job.listener.announce(line.decode(errors="replace"))
        for line in job.tails["output"]:
            job.listener.note_output(line.decode(errors="replace"))
        if nodes and nodes.get(job.feature):
            job.stranded_since = time.monotonic()
        if state in _LIVE:
            waited = (time.monotonic() - job.stranded_since) / self.timeout
            if nodes is None and waited > _CONTROLLER_TIMEOUTS:
                raise Lost("Slurm does not answer")
            if nodes is not None and waited > 1:
                raise Lost("Slurm shows none of its nodes in service")
            return True
        if len(_copies(job.folder)) > 1:
            job.listener.fail(f"job {job.id} ran more than once; each cell was kept once")
        if state not in ("COMPLETED", "GONE"):
            raise Lost(f"it ended as {state.lower()}")
        return False


def require_features(names: Sequence[str]) -> None:
    """Raise InputError unless Slurm is here and some node has each of these features."""
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on a login node of the cluster.")
    known = _working_nodes()
    for name in names:
        if name not in known:
            raise InputError(f"No node has the feature '{name}'. {suggest(name, known)}")


def run_job(arguments: list[str], folder: Path) -> None:
    """Run the command on a node, until it ends, a newer copy starts or the sweep is gone."""
    token = secrets.token_hex(8)
    with (folder / _COPIES).open("a") as stream:
        print(token, file=stream)
    touched, heard = 0.0, time.monotonic()
    with supervised([sys.executable, *arguments], folder, {}) as process, suppress(OSError):
        while process.poll() is None and _copies(folder)[-1] == token:
            if (now := (folder / "wanted").stat().st_mtime) != touched:
                touched, heard = now, time.monotonic()
            elif time.monotonic() > heard + _ORPHANED_SECONDS:
                break
            time.sleep(_POLL_SECONDS / 2)
    # At once, or submitit would store a result in a folder that may be gone.
    os._exit(process.returncode not in ORDERLY_EXITS)


def _submit(job: RemoteJob, models: Sequence[str], folder: Path) -> list[_SlurmJob]:
    (folder / "wanted").touch()
    executor = submitit.SlurmExecutor(folder / "submitit", max_num_timeout=0)
    executor.update_parameters(
        job_name="inferpace",
        constraint=job.name,
        exclusive=True,
        mem="0",
        time=None,
        wckey=None,
        signal_delay_s=0,  # Its default would end a job 90 s before its limit.
        use_srun=False,
    )
    try:
        submitted = executor.submit(run_job, job.arguments(models), folder)
    except submitit.core.utils.FailedJobError as error:
        job.listener.fail(" ".join(str(error).split()))
        return []
    return [_SlurmJob(submitted.job_id, job.name, job.listener, folder, tails_of(folder))]


def _cancel(jobs: Sequence[_SlurmJob]) -> None:
    for job in jobs:
        (job.folder / "wanted").unlink(missing_ok=True)
    if jobs:
        with suppress(InputError):  # Without that file a job ends as soon as it starts.
            _ask("scancel", "--quiet", *(job.id for job in jobs))


def _copies(folder: Path) -> list[str]:
    path = folder / _COPIES
    return path.read_text().split() if path.exists() else []


def _working_nodes() -> dict[str, int]:
    """For every feature, how many of its nodes are in service."""
    rows = (line.split("|") for line in _ask("sinfo", "-aNh", "-o%N|%f|%T"))
    nodes = {name: details for name, *details in rows}
    counts: dict[str, int] = {}
    for features, state in nodes.values():
        # A draining node still finishes its jobs, and a star marks one that does not answer.
        works = not (state.startswith(_OUT_OF_SERVICE) and state != "draining") and "*" not in state
        for feature in features.split(","):
            counts[feature] = counts.get(feature, 0) + works
    return counts


def _ask(*command: str) -> list[str]:
    # A profile's own filters would hide our jobs.
    filters = ("SQUEUE_", "SINFO_", "SCANCEL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()

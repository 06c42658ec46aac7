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
from inferpace.remote.jobs import Bundle, Lost, RemoteJob

_POLL_SECONDS = 1.0
_ORPHANED_SECONDS = 300
"""Longer than a network file system keeps a stale time."""
_PATIENCE_WITH_THE_CONTROLLER = 10
_LIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED", "RESIZING")
_OUT_OF_SERVICE = ("down", "drain", "fail", "inval")
_COPIES = "copies"
"""Slurm may start a job again while it still runs. Each copy adds a line to this file."""


@dataclass
class _Job:
    id: str
    order: RemoteJob
    folder: Path
    tails: dict[str, Tail]
    state: str = ""
    stranded_since: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Slurm:
    workspace: Path
    """A folder that the nodes see too."""
    interpreters: Mapping[str, str]
    patience: float

    @property
    def runtimes(self) -> object:
        return self.interpreters

    def carry_out(self, bundle: Bundle, orders: Sequence[RemoteJob]) -> None:
        mounts = {n: tree.cached_in(self.workspace / "trees") for n, tree in bundle.mounts.items()}
        self.workspace.mkdir(parents=True, exist_ok=True)
        jobs: list[_Job] = []
        with tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as scratch:
            try:
                for order in orders:
                    width = min(len(order.models), max(1, _working_nodes().get(order.name, 0)))
                    for share in range(width):
                        folder = Path(tempfile.mkdtemp(dir=scratch))
                        lay_out(folder, bundle.suite_text(self.interpreters), mounts)
                        jobs += _submit(order, order.models[share::width], folder)
                while jobs:
                    time.sleep(_POLL_SECONDS)
                    jobs = self._look_after(jobs)
            finally:
                _cancel(jobs)

    def _look_after(self, jobs: list[_Job]) -> list[_Job]:
        """Those that go on. submitit's own states need accounting, which a cluster may lack."""
        try:
            listed = _ask("squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T")
            states, nodes = dict(line.split() for line in listed), _working_nodes()
        except InputError as error:  # The jobs go on while their controller restarts.
            states = {job.id: job.state or "PENDING" for job in jobs}
            nodes = None
            jobs[0].order.listener.overhear(str(error))
        going_on = []
        for job in jobs:
            try:
                if self._goes_on(job, states.get(job.id, "GONE"), nodes):
                    going_on.append(job)
            except Lost as error:
                job.order.listener.fail(f"job {job.id}: {error}")
                _cancel([job])
        return going_on

    def _goes_on(self, job: _Job, state: str, nodes: Mapping[str, int] | None) -> bool:
        """`nodes` is None while Slurm cannot be asked."""
        listener = job.order.listener
        (job.folder / "wanted").touch()
        if state != job.state:
            job.state = state
            listener.announce(f"Job {job.id} is {state.lower()}")
        for line in job.tails["record"]:
            listener.receive(line)
        for line in job.tails["activity"]:
            listener.announce(line.decode(errors="replace"))
        for line in job.tails["output"]:
            listener.overhear(line.decode(errors="replace"))
        if nodes and nodes.get(job.order.name):
            job.stranded_since = time.monotonic()
        if state in _LIVE:
            waited = (time.monotonic() - job.stranded_since) / self.patience
            if nodes is None and waited > _PATIENCE_WITH_THE_CONTROLLER:
                raise Lost("Slurm does not answer")
            if nodes is not None and waited > 1:
                raise Lost("Slurm shows none of its nodes in service")
            return True
        if len(_copies(job.folder)) > 1:
            listener.fail(f"job {job.id} ran more than once; each cell was kept once")
        if state not in ("COMPLETED", "GONE"):
            raise Lost(f"it ended as {state.lower()}")
        return False


def require_features(names: Sequence[str]) -> None:
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch here. Run this on a login node of the cluster.")
    known = _working_nodes()
    for name in names:
        if name not in known:
            raise InputError(f"No node has the feature '{name}'. {suggest(name, known)}")


def run_job(arguments: list[str], folder: Path) -> None:
    """On the node. It stops once a newer copy has started, or the sweep is gone."""
    with (folder / _COPIES).open("a") as stream:
        print(token := secrets.token_hex(8), file=stream)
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


def _submit(order: RemoteJob, models: Sequence[str], folder: Path) -> list[_Job]:
    (folder / "wanted").touch()
    executor = submitit.SlurmExecutor(folder / "submitit", max_num_timeout=0)
    executor.update_parameters(
        job_name="inferpace",
        constraint=order.name,
        exclusive=True,
        mem="0",
        time=None,
        wckey=None,
        signal_delay_s=0,  # Its default would end a job 90 s before its limit.
        use_srun=False,
    )
    try:
        submitted = executor.submit(run_job, order.arguments(models), folder)
    except submitit.core.utils.FailedJobError as error:
        order.listener.fail(" ".join(str(error).split()))
        return []
    return [_Job(submitted.job_id, order, folder, tails_of(folder))]


def _cancel(jobs: Sequence[_Job]) -> None:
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
    nodes = {
        line.split("|")[0]: line.split("|")[1:] for line in _ask("sinfo", "-aNh", "-o%N|%f|%T")
    }
    counts: dict[str, int] = {}
    for features, state in nodes.values():
        # A draining node still finishes its jobs, and a star marks one that does not answer.
        works = not (state.startswith(_OUT_OF_SERVICE) and state != "draining") and "*" not in state
        for feature in features.split(","):
            counts[feature] = counts.get(feature, 0) + works
    return counts


def _ask(*command: str) -> list[str]:
    # A profile's own filters would hide our jobs.
    env = {
        k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_", "SCANCEL_"))
    }
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()

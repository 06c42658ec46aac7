"""Running jobs on hosts that are reached over SSH, all at once."""

import asyncio
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh
import msgspec

from inferpace.errors import InputError
from inferpace.remote import agent
from inferpace.remote.connecting import connect
from inferpace.remote.jobs import Bundle, Lost, RemoteJob, Tree
from inferpace.remote.platforms import Platform, packages_for
from inferpace.system.requirements import RequirementLine
from inferpace.system.serialising import UNREADABLE, loads

HARNESS = "inferpace"
"""The name of the environment that runs the command."""

_PYTHONS = ["python3", *(f"python3.{minor}" for minor in range(14, 10, -1)), "python"]
_LAUNCH = """size=$1 timeout=$2; shift 2;
for python; do "$python" -c "import sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null &&
exec "$python" -I -c "import sys; exec(sys.stdin.buffer.read($size))" "$timeout"; done;
echo "there is no Python 3.11 or newer; name one with --remote-python" >&2"""
_LONGEST_MESSAGE = 64 * 2**20
_CHUNK = 2**20


class _Message(msgspec.Struct):
    hello: Platform | None = None
    missing: list[str] | None = None
    record: str | None = None
    activity: str | None = None
    output: str | None = None
    error: str | None = None
    exit: int | None = None


@dataclass(frozen=True)
class Ssh:
    """Runs each job on its host, sending the harness, packages and files that it lacks."""

    environments: Mapping[str, Sequence[RequirementLine]]
    """The requirements of the harness, and of each runtime that needs others."""
    harness: Tree
    config: Path | None
    python: str | None
    timeout: float

    @property
    def runtimes(self) -> object:
        """Plain data that says which packages the hosts get."""
        return {name: [line.text for line in lines] for name, lines in self.environments.items()}

    def carry_out(self, bundle: Bundle, jobs: Sequence[RemoteJob]) -> None:
        """Run all the jobs at once. Results and failures go to their listeners."""

        async def together() -> None:
            await asyncio.gather(*(self._run_on_host(bundle, job) for job in jobs))

        asyncio.run(together())

    async def _run_on_host(self, bundle: Bundle, job: RemoteJob) -> None:
        source = Path(agent.__file__).read_bytes()
        pythons = [self.python] if self.python else _PYTHONS
        words = [len(source), math.ceil(self.timeout), *pythons]
        launch = ["sh", "-c", _LAUNCH.replace("\n", " "), "sh", *map(str, words)]
        try:
            with ExitStack() as connections:
                connection = await connect(job.name, self.config, self.timeout, connections)
                process: asyncssh.SSHClientProcess[bytes] = await connection.create_process(
                    shlex.join(launch), encoding=None, stderr=asyncssh.STDOUT, request_pty=False
                )
                process.stdin.write(source)
                await _AgentSession(self, process, bundle, job).run()
        except asyncssh.HostKeyNotVerifiable:
            job.listener.fail(
                "its host key is unknown or has changed; connect once with ssh, and check the key"
            )
        except TimeoutError:
            job.listener.fail(f"it gave no answer for {self.timeout:g} s")
        except (asyncssh.Error, OSError, OverflowError, ValueError, InputError, Lost) as error:
            job.listener.fail(str(error) or type(error).__name__)


class _AgentSession:
    """The exchange of messages with the agent on one host."""

    def __init__(
        self, ssh: Ssh, process: asyncssh.SSHClientProcess[bytes], bundle: Bundle, job: RemoteJob
    ) -> None:
        self._ssh, self._process, self._bundle, self._job = ssh, process, bundle, job
        self._listener = job.listener
        self._answers: asyncio.Queue[_Message] = asyncio.Queue()
        self._writing = asyncio.Lock()
        self._pending = bytearray()

    async def run(self) -> None:
        listening = asyncio.create_task(self._listen())
        tasks = [listening, asyncio.create_task(self._send()), asyncio.create_task(self._beat())]
        try:
            for task in asyncio.as_completed(tasks):
                # If the connection is dead, `_listen` will find out why.
                with suppress(BrokenPipeError):
                    await task
                if listening.done():
                    return listening.result()
        finally:
            for running in tasks:
                running.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self) -> None:
        while line := await self._next_line():
            if not line.startswith(agent.MARK.encode()):
                self._listener.note_output(line.decode(errors="replace"))
                continue
            try:
                message = loads(line[len(agent.MARK) :], _Message)
            except UNREADABLE as error:
                raise Lost(f"it sent what cannot be understood: {error}") from None
            if message.error:
                raise Lost(message.error)
            if message.exit is not None:
                if message.exit not in agent.ORDERLY_EXITS:
                    raise Lost(f"the command ended with the code {message.exit}")
                return
            if message.record:
                self._listener.receive(message.record.encode())
            elif message.activity:
                self._listener.announce(message.activity)
            elif message.output:
                self._listener.note_output(message.output)
            elif message.hello or message.missing is not None:
                self._answers.put_nowait(message)
        raise Lost("the session ended early")

    async def _next_line(self) -> bytes:
        while (end := self._pending.find(b"\n")) < 0:
            chunk = await asyncio.wait_for(self._process.stdout.read(_CHUNK), self._ssh.timeout)
            if not chunk:
                return b""
            self._pending += chunk
            if len(self._pending) > _LONGEST_MESSAGE:
                raise Lost("it sent a line without end")
        line = bytes(self._pending[: end + 1])
        del self._pending[: end + 1]
        return line

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(agent.HEARTBEAT_SECONDS)
            async with self._writing:
                self._process.stdin.write(b"\n")

    async def _send(self) -> None:
        if not (platform := (await self._answers.get()).hello):
            raise Lost("it did not say what it is")
        target = f"Python {platform.python} on {platform.arch}"
        self._listener.announce(f"Gathering packages for {target}")
        environments = {
            f"environments/{name}": await asyncio.to_thread(packages_for, lines, platform)
            for name, lines in self._ssh.environments.items()
        }
        mounts = self._bundle.mounts | {"harness": self._ssh.harness}
        pythons = {name: f"environments/{name}/bin/python" for name in self._ssh.environments}
        self._write(
            {
                "python": pythons.pop(HARNESS),
                "suites": self._bundle.suite_texts(pythons),
                "mounts": {name: tree.key for name, tree in mounts.items()},
                "environments": {name: tree.key for name, tree in environments.items()},
                "arguments": self._job.arguments(self._job.models),
            }
        )
        trees = {tree.key: (name, tree) for name, tree in (mounts | environments).items()}
        for key in (await self._answers.get()).missing or ():
            if key not in trees:
                raise Lost("it asked for files that are no part of this sweep")
            await self._upload(*trees.pop(key))

    async def _upload(self, title: str, tree: Tree) -> None:
        sizes = {name: path.stat().st_size for name, path in tree.files.items()}
        self._listener.announce(f"Sending {title} ({sum(sizes.values()) / 1e6:.1f} MB)")
        async with self._writing:
            for name, path in tree.files.items():
                self._write({"name": name, "size": sizes[name]})
                with path.open("rb") as stream:
                    while chunk := stream.read(_CHUNK):
                        self._process.stdin.write(chunk)
                        await self._process.stdin.drain()
                        await asyncio.sleep(0)  # The other hosts must hear from us too.
            self._write(None)

    def _write(self, message: object) -> None:
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

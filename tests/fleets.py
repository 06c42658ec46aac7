"""A real sshd on two loopback ports, and a real Slurm of two nodes in a network of its own."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_SEARCHED = f"{os.environ['PATH']}:/usr/sbin"


def program(name):
    return shutil.which(name, path=_SEARCHED) or pytest.skip(f"{name} is not installed")


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def end(processes, number=signal.SIGKILL):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def command_of(process):
    """Empty once it has ended."""
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def are_gone(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(lives, processes))


@contextmanager
def daemon(*command, log, env=None):
    with log.open("a") as stream:
        process = psutil.Popen(command, stdout=stream, stderr=stream, env=env)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            end([*process.children(recursive=True), process])
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Hosts:
    """`a` and `b` share a home, as a lab's machines do. `down` is a port with nothing on it."""

    def __init__(self, folder, stack):
        sshd, self.config, self.daemons = program("sshd"), folder / "config", {}
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("host", "user"):
            make = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(make, check=True)
        ports = {name: free_port() for name in ("a", "b", "down")}
        for name in "ab":
            (scratch := folder / f"{name} $(scratch)").mkdir()
            variables = {
                "INFERPACE_CACHE": folder / "it's a home",
                "INFERPACE_LOCK": scratch / "machine.lock",
                "TMPDIR": scratch,
                "PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin",
                "HOME": scratch,
            }
            settings = {
                "ListenAddress": f"127.0.0.1:{ports[name]}",
                "HostKey": folder / "host",
                "AuthorizedKeysFile": folder / "user.pub",
                "PidFile": "none",
                "StrictModes": "no",
                "PasswordAuthentication": "no",
                "UsePAM": "no",
                "SetEnv": " ".join(f'"{key}={value}"' for key, value in variables.items()),
            }
            (file := folder / f"{name}.conf").write_text(_lines(settings))
            started = daemon(sshd, "-D", "-e", "-f", file, log=folder / f"{name}.log")
            self.daemons[name] = stack.enter_context(started)
            until(lambda name=name: _answers(ports[name]), 10)
        key = (folder / "host.pub").read_text()
        (folder / "known").write_text("".join(f"[127.0.0.1]:{p} {key}" for p in ports.values()))
        (folder / "unknown").touch()
        common = {"HostName": "127.0.0.1", "User": getpass.getuser()}
        common |= {"IdentityFile": folder / "user", "UserKnownHostsFile": folder / "known"}
        self.config.write_text(
            f"Host stranger\nPort {ports['a']}\nUserKnownHostsFile {folder / 'unknown'}\n"
            + f"Host new\nUserKnownHostsFile {folder / 'absent'}\n"
            + f"Host roomy\nUserKnownHostsFile {folder / 'absent'} {folder / 'known'}\n"
            + f"Host behind\nPort {ports['b']}\nProxyJump roomy\n"
            + f"Host roomy behind\nIdentityFile {folder / 'absent'}\n"
            + f"CertificateFile {folder / 'absent'}\n"
            + "Host careless\nUserKnownHostsFile none\n"
            + "".join(f"Host {name}\nPort {port}\n" for name, port in ports.items())
            + f"Host *\nPort {ports['a']}\n{_lines(common)}"
        )

    def processes(self, name):
        return self.daemons[name].children(recursive=True)


class Cluster:
    """Node n1 has the feature `old`, n2 has `new`, and both have `any`."""

    def __init__(self, folder, stack):
        for name in ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch"):
            program(name)
        if subprocess.run(["unshare", "--net", "true"], check=False).returncode:
            pytest.skip("a network namespace for Slurm needs root")
        self._folder, self._stack = folder, stack
        self.env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": _SEARCHED}
        network = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; touch $0; exec sleep 1d"
        holder = self._start("unshare", "--net", "sh", "-c", network, folder / "ready", inside=[])
        until((folder / "ready").exists, 10)
        self.inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self._configure()
        places = [
            f"--{name}={folder}/munge.{name}"
            for name in ("key-file", "pid-file", "seed-file", "socket")
        ]
        self._start("munged", "--foreground", "--force", *places)
        until((folder / "munge.socket").exists, 10)
        self._start("slurmctld", "-D")
        self.nodes = {name: self._start("slurmd", "-D", "-N", name) for name in ("n1", "n2")}
        until(lambda: self.ask("sinfo", "-Nh", "-o%T").split() == ["idle", "idle"], 30)

    def ask(self, *command):
        env = os.environ | self.env
        return subprocess.run(
            [*self.inside, *command], env=env, capture_output=True, text=True
        ).stdout

    def _start(self, *command, inside=None):
        command = [*(self.inside if inside is None else inside), *command]
        env = os.environ | self.env
        return self._stack.enter_context(daemon(*command, log=self._folder / "log", env=env))

    def _configure(self):
        folder = self._folder
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        (folder / "munge.key-file").chmod(0o600)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge.socket",
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool-%n",
            "SlurmctldPidFile": folder / "controller.pid",
            "SlurmdPidFile": folder / "%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SchedulerParameters": "batch_sched_delay=0",
            "AuthType": "auth/munge",
            "ReturnToService": 2,
        }
        settings["AuthInfo"] += ",cred_expire=5"  # A requeued job waits this long.
        (folder / "slurm.conf").write_text(
            _lines(settings, "=")
            + "NodeName=n1 NodeHostname=localhost Port=16818 Features=old,any\n"
            + "NodeName=n2 NodeHostname=localhost Port=16819 Features=new,any\n"
            + "PartitionName=all Nodes=ALL Default=YES\n"
        )


def _lines(settings, between=" "):
    return "".join(f"{key}{between}{value}\n" for key, value in settings.items())


@contextmanager
def running(kind, folder):
    with ExitStack() as stack:
        yield kind(folder, stack)

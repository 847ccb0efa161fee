"""A real SLURM with accounting, on loopback. It needs root, but no systemd or cgroups.

The components of a heterogeneous job cannot share a node, so this machine plays two.
"""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import eventually

PATH = f"{os.environ['PATH']}:/usr/sbin"
PROGRAMS = ("munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd", "sbatch", "unshare")

COMMON = """
AuthType=auth/munge
AuthInfo=socket={folder}/munge
SlurmUser=root
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
"""
CONTROLLER = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait=15
FirstJobId=4100000
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={ports[2]}
AccountingStoragePass={folder}/munge
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=400
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[3]} CPUs=1
PartitionName=main Nodes=first Default=YES PriorityTier=2 PreemptMode=OFF
PartitionName=spare Nodes=first PriorityTier=1
PartitionName=other Nodes=second
"""
ACCOUNTS = """
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort={ports[2]}
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""


def require_slurm():
    if os.geteuid() or not all(shutil.which(program, path=PATH) for program in PROGRAMS):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SLURM needs its packages and root")


class Cluster:
    """Runs inside a `with` block. Commands reach it if they are given `variables`."""

    def __enter__(self):
        require_slurm()
        with ExitStack() as self._stack:
            # The folder holds sockets, so its path must be short. Other users' jobs pass through.
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory("-slurm")))
            self.folder.chmod(0o755)
            self.host = socket.gethostname().partition(".")[0]
            self.variables = {"SLURM_CONF": f"{self.folder}/slurm.conf", "PATH": PATH}
            self._configure()
            self._start_daemons()
            self._stack.callback(self._cancel_jobs)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def call(self, *command, cwd=None, env=None, check=True):
        done = subprocess.run(
            list(map(str, command)),
            env=(env or os.environ) | self.variables,
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stderr
        return "" if done.returncode else done.stdout.strip()

    def state_of(self, job):
        return self.call("squeue", "-h", "-t", "all", "-o", "%T", "-j", job)

    def _configure(self):
        with ExitStack() as probes:
            servers = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "1234"]
            values = {"ports": [server.getsockname()[1] for server in servers], **vars(self)}
        (self.folder / "slurm.conf").write_text((COMMON + CONTROLLER).format(**values))
        (self.folder / "slurmdbd.conf").write_text((COMMON + ACCOUNTS).format(**values))
        (self.folder / "slurmdbd.conf").chmod(0o600)
        for name in ("state", "spool"):
            (self.folder / name).mkdir()

    def _start_daemons(self):
        folder = self.folder
        self.call("mungekey", "--create", f"--keyfile={folder}/key")
        files = (f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed"))
        self._start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        database = ("--no-defaults", f"--datadir={folder}/db", "--innodb-log-file-size=16M")
        self.call("mariadb-install-db", *database, "--skip-test-db")
        self._start(
            "mariadbd", *database, "--user=root", "--skip-networking", f"--socket={folder}/sql"
        )
        self._await("mariadb", "--no-defaults", f"--socket={folder}/sql", "-e", "select 1")
        self._start("slurmdbd", "-D")
        self._await("sacctmgr", "list", "cluster")
        self._start("slurmctld", "-D")
        for node in ("first", "second"):
            self._start("slurmd", "-D", "-N", node)
        self._await("sinfo", "--noheader", "--responding", "--states=idle", "--nodes=first")

    def _start(self, *command):
        env = os.environ | self.variables | {"MYSQL_UNIX_PORT": f"{self.folder}/sql"}
        with (self.folder / f"{command[0]}.log").open("a") as log:
            daemon = subprocess.Popen(command, env=env, stdout=log, stderr=log, cwd=self.folder)
        self._stack.callback(daemon.wait)
        self._stack.callback(daemon.kill)

    def _await(self, *command):
        def logs():
            return [log.read_text()[-1000:] for log in self.folder.glob("*.log")]

        eventually(lambda: self.call(*command, check=False), logs, pause=0.25)

    def _cancel_jobs(self):
        for partition in ("main", "spare", "other"):
            self.call("scancel", f"--partition={partition}")
        eventually(lambda: not self.call("squeue", "--noheader"), pause=0.25)

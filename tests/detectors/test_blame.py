"""Who is blamed, from logs in the words of PyTorch, NCCL and the launchers."""

import json

import pytest

from monitor.formats.text import TextParser
from monitor.model.clues import Clue
from tests.support.cases import CASES, names, needs_cases
from tests.support.logs import loop_log, loss_at, write_tree
from tests.support.scanning import run_of, scanned
from tests.support.text_logs import of_type

TRAINING = loop_log(1, 40)
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BAD_INDEX = "IndexError: index 9 is out of bounds"
GLOO_TIME_OUT = "RuntimeError: [gloo/unbound_buffer.cc:7] Timed out waiting 9000ms for recv"
GLOO_RESET = "RuntimeError: [gloo/pair.cc:5] Connection closed by peer [127.0.0.1]:4100"
REMOTE = "torch.distributed.DistBackendError: NCCL error: remote process exited"


def host(rank):
    return f"gpu{rank // 4}"


def each(line, ranks, *arguments, **options):
    return "".join(line(rank, *arguments, **options) for rank in ranks)


def greeting(rank, size=8, on=None):
    return (
        f"{on or host(rank)}:{100 + rank}:7 [{rank % 4}] NCCL INFO comm 0x1 rank {rank} nranks "
        f"{size} cudaDev {rank % 4} busId {rank % 4 + 1}a000 - Init COMPLETE\n"
    )


def raises(rank, error, prefix="[rank{}]: "):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 9, in <module>', error)
    return "".join(f"{prefix.format(rank)}{line}\n" for line in lines)


def watchdog(rank, text, second=0):
    return f"[rank{rank}]:[E301 10:00:{second:02}.000000000 ProcessGroupNCCL.cpp:6] {text}\n"


def times_out(rank):
    """The second rank in the line is the one within a smaller group."""
    work = "WorkNCCL(SeqNum=71, OpType=ALLREDUCE)"
    return watchdog(rank, f"[Rank {rank % 2}] Watchdog caught collective operation timeout: {work}")


def dumps(rank, enqueued):
    counters = f"Last enqueued NCCL work: {enqueued}, last completed NCCL work: 70."
    signal = "Received a dump signal due to a collective timeout from rank 0"
    return watchdog(rank, f"{signal}. {counters}")


def torchrun(first, code, stopped=(), *, forced=(), others=(), second=1):
    """A node's last words, where `first` exited with `code`."""

    def entry(rank, code):
        return (
            f"[0]:\n  host      : {host(rank)}.cluster.example\n"
            f"  rank      : {rank} (local_rank: {rank % 4})\n"
            f"  exitcode  : {code} (pid: {100 + rank})\n"
        )

    agent = f"W0301 10:00:{second:02}.000000 9 torch/distributed/elastic/api.py:8]"
    lines = [f"{agent} Sending process {100 + rank} closing signal SIGTERM\n" for rank in stopped]
    lines += [f"{agent} Unable to shutdown process {100 + rank} via 15\n" for rank in forced]
    lines += [f"{agent} failed (exitcode: {code}) local_rank: {first % 4} (pid: {100 + first})\n"]
    lines += ["Failures:\n", *(entry(rank, -9) for rank in forced), *(entry(*o) for o in others)]
    return "".join([*lines, "Root Cause (first observed failure):\n", entry(first, code)])


def lost(rank, peer):
    warning = f"net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer 10.0.0.{peer}<5> with 12"
    return f"{host(rank)}:{100 + rank}:7 [0] {warning}\n{raises(rank, REMOTE)}"


def srun(node, tasks, how):
    return f"srun: error: {node}: task{'s' * ('-' in tasks)} {tasks}: {how}\n"


def crash_of(run):
    return [alert for alert in run["alerts"] if alert["kind"] == "crash"][-1]


def blamed(run):
    culprit = crash_of(run)["culprit"]
    return culprit and (culprit["rank"], culprit["host"])


GREETINGS = each(greeting, range(8))
ADDRESS = "gpu2:108:7 [0] NCCL INFO Bootstrap : Using ib0:10.0.0.2<0>\n"
DEEPSPEED = "global_rank_mapping=defaultdict(<class 'list'>, {'gpu0': [0, 1], 'gpu1': [2, 3]})\n"
RAY = "".join(f"- (ip=10.0.0.{n}, pid=70{n}) world_rank={n}, local_rank=0\n" for n in range(2))
XID = "gpu1: NVRM: Xid (PCI:0000:3a:00): 79, pid=5, GPU has fallen off the bus.\n"

DEATHS = {
    "an own error below its victims'": (
        (6, "gpu1"),
        each(times_out, [0, 1, 4]) + raises(6, OOM) + torchrun(4, -6, [5, 6, 7]),
    ),
    "what a victim raises later": (
        (1, "gpu0"),
        times_out(0) + raises(0, BAD_INDEX) + raises(1, "KeyError: 'x'") + torchrun(0, 1, [1]),
    ),
    "a fault of the hardware before other errors": (
        (5, "gpu1"),
        raises(4, "RuntimeError: CUDA error: unspecified launch failure")
        + raises(5, ECC)
        + torchrun(4, 1, [5, 6, 7]),
    ),
    "the earlier of two errors": (
        (3, None),
        watchdog(1, "watchdog thread terminated with exception: CUDA error: misaligned address", 9)
        + watchdog(3, "watchdog thread terminated with exception: CUDA error: an illegal memory"),
    ),
    "a plain error before a graver one": (
        (3, None),
        watchdog(1, "watchdog thread terminated with exception: CUDA error: out of memory", 9)
        + watchdog(3, "watchdog thread terminated with exception: CUDA error: an illegal memory"),
    ),
    "a dead loader worker": (
        (1, "gpu0"),
        raises(0, GLOO_RESET)
        + raises(1, "RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed.")
        + torchrun(0, 1, [1]),
    ),
    "a SIGKILL": ((1, "gpu0"), raises(0, GLOO_RESET) + torchrun(1, -9, [0])),
    "an error with no prefix": ((2, "gpu0"), raises(2, OOM, "") + torchrun(2, 1, [0, 1, 3])),
    "a local rank as the prefix": (
        (5, "gpu1"),
        raises(1, OOM, "[default{}]:") + torchrun(5, 1, [4, 6, 7]),
    ),
    "an idle rank": (
        (2, "gpu0"),
        each(times_out, [0, 1]) + dumps(0, 71) + dumps(2, 70) + torchrun(0, -6, [1, 2, 3]),
    ),
    "an idle rank, in older words": (
        (2, None),
        times_out(0)
        + watchdog(
            2,
            "Received a global dump signal from rank 0. "
            "Last enqueued NCCL work: 70, last completed NCCL work: 70.",
        ),
    ),
    "a lost connection to the data": (
        (1, "gpu0"),
        raises(1, "ConnectionResetError: Connection reset by peer") + torchrun(1, 1, [0]),
    ),
    "a lack of memory that NCCL reports": (
        (1, None),
        raises(1, "DistBackendError: NCCL error: unhandled cuda error")
        + "[rank1]: Cuda failure 2 'out of memory'\n",
    ),
    "a silent rank that had time to speak": (
        (3, "gpu0"),
        each(times_out, range(3)) + torchrun(0, -6, [1, 2, 3], second=50),
    ),
    "a silent rank that ignored SIGTERM": (
        (1, "gpu0"),
        times_out(0) + torchrun(0, -6, [1], forced=[1]),
    ),
    "a silent rank under Gloo": ((1, "gpu0"), raises(0, GLOO_TIME_OUT) + torchrun(0, 1, [1])),
    "Gloo's other words for a time-out": (
        (1, "gpu0"),
        raises(0, "RuntimeError: Application timeout caused pair closure") + torchrun(0, 1, [1]),
    ),
    "a monitored barrier": (
        (2, None),
        raises(0, "RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 9000 ms"),
    ),
    "a desync report": (
        (3, None),
        times_out(0) + "  [3] finished collective #70, but didn't join collective #71\n",
    ),
    "a task that is a rank": (
        (5, "gpu1"),
        srun("gpu0", "0-3", "Aborted") + srun("gpu1", "5", "Out Of Memory"),
    ),
    "a task that is a node": (
        (None, "gpu1"),
        srun("gpu1", "1", "Out Of Memory") + srun("gpu0", "0", "Terminated"),
    ),
    "a failed node": (
        (None, "gpu7"),
        "srun: error: Node failure on gpu7\n"
        "slurmstepd: error: *** JOB 1 ON gpu0 CANCELLED AT 2026-03-01T10:00:00 DUE TO NODE FAILURE",
    ),
    "mpirun's notice": (
        (3, "gpu0"),
        "mpirun noticed that process rank 3 with PID 0 on node gpu0 exited on signal 9 (Killed).\n",
    ),
    "the peer that all name": ((None, "10.0.0.2"), each(lost, range(8), 2)),
    "one error on all ranks": (None, each(raises, range(4), BAD_INDEX) + torchrun(2, 1)),
    "one error on some ranks": (None, each(raises, [1, 3], OOM) + torchrun(1, 1, [0, 2, 3])),
    "one error with no prefix, twice": (None, each(raises, [1, 3], OOM, "") + torchrun(1, 1, [0])),
    "a hidden rank that timed out too": (
        None,
        raises(0, GLOO_TIME_OUT) + torchrun(3, 1, [1, 2], others=[(0, 1)]),
    ),
    "an error here and a segfault there": (None, raises(1, BAD_INDEX) + torchrun(4, -11, [5])),
    "a lost store": (None, raises(1, "DistStoreError: Socket closed") + torchrun(1, 1, [0])),
    "ranks whose output is hidden": (None, raises(0, OOM) + torchrun(0, 1, others=[(1, 1)])),
    "all time out": (None, each(times_out, range(4)) + torchrun(3, -6, [0, 1, 2], second=50)),
    "a silent rank that was stopped at once": (
        None,
        each(times_out, range(3)) + torchrun(0, -6, [1, 2, 3]),
    ),
    "two silent ranks": (None, each(times_out, [0, 1]) + torchrun(0, -6, [1, 2, 3], second=50)),
    "two hosts that name each other": (None, lost(0, 1) + lost(4, 0)),
    "srun's own SIGKILL": (None, srun("gpu0", "0-2", "Terminated") + srun("gpu0", "3", "Killed")),
    "a job of one rank": (None, raises(0, OOM) + torchrun(0, 1)),
    "Ray's pid": (None, raises(4711, OOM, "(WorkerDict pid={}) ")),
    "a time limit": (
        None,
        "slurmstepd: error: *** JOB 1 ON gpu0 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT "
        "***\n" + torchrun(1, -9, [0]),
    ),
}


@pytest.mark.parametrize("name", DEATHS)
def test_a_death_is_blamed_only_where_the_evidence_settles_it(tmp_path, name):
    expected, death = DEATHS[name]
    run = run_of(tmp_path, {"train.log": TRAINING + death})
    assert blamed(run) == expected
    verdict = crash_of(run)["summary"].partition(": ")[0]
    assert verdict.count("rank ") == (expected is not None and expected[0] is not None)


@pytest.mark.parametrize(
    ("opening", "death", "expected"),
    [
        (GREETINGS + greeting(1, 2, on="gpu0"), raises(5, OOM), (5, "gpu1")),
        (GREETINGS, each(times_out, range(8)) + XID, (6, "gpu1")),
        (GREETINGS, each(times_out, range(4)) + each(dumps, range(4, 8), 70), (None, "gpu1")),
        (GREETINGS, each(times_out, range(4)) + torchrun(0, -6, [1, 2, 3], second=50), None),
        (ADDRESS, each(lost, range(4), 2), (None, "gpu2")),
        (DEEPSPEED, raises(2, OOM), (2, "gpu1")),
        (RAY, raises(701, OOM, "(RayTrainWorker pid={}, ip=10.0.0.1) "), (1, "10.0.0.1")),
        ("rank 0 on host a1\nhostname=b2 local_rank=0 rank=1\n", raises(1, OOM), (1, "b2")),
    ],
    ids=["NCCL", "Xid", "idle host", "unread host", "address", "DeepSpeed", "Ray", "own words"],
)
def test_the_start_of_a_log_says_where_ranks_run(tmp_path, opening, death, expected):
    assert blamed(run_of(tmp_path, {"train.log": opening + TRAINING + death})) == expected


def test_the_clues_do_not_depend_on_where_the_bytes_are_cut():
    data = (GREETINGS + TRAINING + raises(5, OOM) + torchrun(5, 1, [4], forced=[4])).encode()
    parser, events = TextParser(), []
    for start in range(0, len(data), 97):
        events += parser.feed(data[start : start + 97])
        parser = TextParser(saved=parser.dump())
    assert of_type(events, Clue) == of_type(TextParser().feed(data), Clue) != []


def test_a_victims_error_is_not_given_as_the_cause(tmp_path):
    log = TRAINING + raises(0, GLOO_TIME_OUT) + torchrun(0, 1, [1], forced=[1])
    crash = crash_of(run_of(tmp_path, {"train.log": log}))
    assert crash["summary"] == "The job crashed after step 40, because of rank 1 (gpu0)."
    assert crash["advice"].startswith("The error shown only follows from trouble on another rank.")


def test_the_stall_that_a_crash_ends_gets_its_culprit(tmp_path):
    steps = "".join(f"2026-03-01 09:20:{n:02} step {n} loss {loss_at(n)}\n" for n in range(1, 40))
    run = run_of(tmp_path, {"train.log": steps + times_out(0) + dumps(1, 70)})
    assert [(a["kind"], a["culprit"]["rank"]) for a in run["alerts"]] == [
        ("stall", 1),
        ("crash", 1),
    ]


def test_the_hosts_are_in_one_file_and_the_errors_in_another(tmp_path):
    errors = times_out(0) + raises(7, ECC) + torchrun(0, -6, [1, 2, 3])
    run = run_of(tmp_path, {"job-1.out": GREETINGS + TRAINING, "job-1.err": errors})
    assert blamed(run) == (7, "gpu1")


def test_only_a_files_name_gives_its_rank(tmp_path):
    errors = (GLOO_RESET, GLOO_RESET, BAD_INDEX)
    files = {f"rank{n}.log": TRAINING + raises(n, error, "") for n, error in enumerate(errors)}
    assert blamed(run_of(tmp_path, files)) == (2, None)


def test_each_launch_has_its_own_hosts_and_its_own_culprit(tmp_path):
    moved = each(greeting, range(8), on="spare")
    first = GREETINGS + TRAINING + raises(5, ECC) + torchrun(5, 1, [4, 6, 7])
    run = run_of(tmp_path, {"train.log": first + moved + loop_log(21, 60) + raises(2, OOM)})
    culprits = [alert["culprit"] for alert in run["alerts"] if alert["kind"] == "crash"]
    assert [(each["rank"], each["host"]) for each in culprits] == [(5, "gpu1"), (2, "spare")]


def test_an_error_that_the_job_got_over_is_no_evidence(tmp_path):
    log = TRAINING + raises(1, OOM) + loop_log(41, 400) + each(times_out, range(4))
    assert blamed(run_of(tmp_path, {"train.log": log})) is None


def test_a_host_that_is_to_blame_again_is_to_be_excluded(tmp_path):
    advice = []
    for seed, rank in enumerate([5, 1, 6]):
        log = GREETINGS + loop_log(1, 40, seed) + raises(rank, ECC)
        folder = write_tree(tmp_path / f"job{seed}", {"train.log": log})
        runs = scanned(folder, database=tmp_path / "runs.db")
        advice += [crash_of(run)["advice"] for run in runs if run["folder"] == str(folder)]
    assert ["--exclude" in text for text in advice] == [False, False, True]
    assert "second failure" in advice[2]
    assert "--exclude=gpu1" in advice[2]


@needs_cases
def test_the_labelled_culprits_are_found():
    labels = {name: json.loads((CASES / name / "case.json").read_text()) for name in names()}
    labelled = [name for name in labels if "culprit_rank" in labels[name].get("expect", {})]
    assert labelled
    for name in labelled:
        [run], expected = scanned(CASES / name / "run"), labels[name]["expect"]
        rank, node = blamed(run) or (None, None)
        assert (rank, node) == (expected["culprit_rank"], expected.get("culprit_host", node)), name

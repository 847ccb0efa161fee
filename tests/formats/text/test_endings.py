"""How a job ends, and what only looks like an end."""

# ruff: noqa: E501 - a log line is easier to read whole

import pytest

from monitor.model.events import Batch, Cause, Failure, Finish, Launch, Saved
from tests.support.text_logs import (
    bar,
    of_type,
    read,
    series,
    traceback,
)

STEP = "step 100 loss 0.5\n"


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            Cause.OUT_OF_MEMORY,
        ),
        ("MemoryError", Cause.OUT_OF_MEMORY),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", Cause.HARDWARE),
        ("RuntimeError: CUDA error: device-side assert triggered", Cause.EXCEPTION),
        ("torch.distributed.DistBackendError: NCCL error in: a.cpp:1", Cause.NCCL),
        ("OSError: [Errno 28] No space left on device", Cause.DISK_FULL),
        ("OSError: [Errno 122] Disk quota exceeded", Cause.DISK_FULL),
        ("Exception: Current loss scale already at minimum - cannot", Cause.LOSS_SCALE_MINIMUM),
        ("FloatingPointError: Minimum loss scale reached (0.0001).", Cause.LOSS_SCALE_MINIMUM),
        ("KeyboardInterrupt", Cause.CANCELLED),
        ("AssertionError", Cause.EXCEPTION),
        ("mylib.BadBatch: empty", Cause.EXCEPTION),
        ("_queue.Empty", Cause.EXCEPTION),
        ("cv2.error: the picture is empty", Cause.EXCEPTION),
        ("socket.timeout: timed out", Cause.EXCEPTION),
        ("__main__.train.<locals>.Diverged: at step 9", Cause.EXCEPTION),
        ("FileNotFoundError: [Errno 2] No such file: '/runs/nccl-test/a'", Cause.EXCEPTION),
    ],
)
@pytest.mark.parametrize("prefix", ["", "[rank3]: ", " 3: ", "node01: [rank3]: "])
def test_a_traceback_gives_its_cause(error, cause, prefix):
    (failure,) = of_type(read(bar(3, 9) + "\n" * bool(prefix) + traceback(error, prefix)), Failure)
    assert failure.cause is cause
    assert failure.origin.rank == (3 if prefix else None)
    assert failure.lines[-1] == error


@pytest.mark.parametrize(
    ("line", "cause", "final"),
    [
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***", Cause.TIME_LIMIT, True),
        ("[2026-03-01T10:00:00.001] error: *** STEP 1.0 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO PREEMPTION ***", Cause.PREEMPTED, True),
        ("slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO NODE FAILURE, SEE ***", Cause.HARDWARE, True),
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-01T10:00:00 ***", Cause.CANCELLED, True),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=1.0.", Cause.OUT_OF_MEMORY, True),
        ("srun: error: n1: task 3: Out Of Memory", Cause.OUT_OF_MEMORY, True),
        ("=>> PBS: job killed: walltime 3610 exceeded limit 3600", Cause.TIME_LIMIT, True),
        ("E0301 10:00:00.1 7 api.py:8] failed (exitcode: -9) local_rank: 1 (pid: 4) of binary", Cause.KILLED, True),
        ("['python', 'train.py'] exits with return code = 1", Cause.EXCEPTION, True),
        ("job.sh: line 4: 23833 Killed                  python train.py", Cause.KILLED, False),
        ("job.sh: line 4: 23833 Segmentation fault      (core dumped) python a.py", Cause.EXCEPTION, False),
        ("Killed", Cause.KILLED, False),
        ("^C", Cause.CANCELLED, False),
        ("[rank: 0] Received SIGTERM: 15", Cause.KILLED, False),
        ("[rank: 1] Child process with PID 12 terminated with code -9. Forcefully terminating", Cause.KILLED, True),
        ("ERROR:composer.cli.launcher:Rank 1 crashed with exit code 1.", Cause.EXCEPTION, True),
        ("pdsh@n1: n2: ssh exited with exit code 1", Cause.EXCEPTION, True),
        ("command terminated with exit code 137", Cause.KILLED, True),
        ("Process finished with exit code -1073741819 (0xC0000005)", Cause.EXCEPTION, True),
        ("mpirun detected that one or more processes exited with non-zero status", Cause.EXCEPTION, False),
        ("[n1:1234 :0:1234] Caught signal 11 (Segmentation fault: address not mapped)", Cause.EXCEPTION, False),
        ("[n1:01234] *** Process received signal ***", Cause.EXCEPTION, False),
        ("F0301 10:05:00.123456 1234 a.cc:29] Check failed: error == cudaSuccess", Cause.EXCEPTION, False),
        ("2026-03-01 10:05:00.123456: F tensorflow/core/a.cc:221] Unexpected Event status: 1", Cause.EXCEPTION, False),
        ("[rank3]:[E301 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 3] Watchdog caught collective operation timeout: WorkNCCL", Cause.NCCL, False),
        ("Skipped 50 iterations in a row due to Overflow - Exiting training.", Cause.LOSS_SCALE_MINIMUM, False),
        ("Loss is nan, stopping training", Cause.EXCEPTION, False),
        ("  what():  CUDA error: uncorrectable ECC error encountered", Cause.HARDWARE, False),
    ],
)  # fmt: skip
def test_a_death_with_no_traceback(line, cause, final):
    (failure,) = read(line + "\n")
    assert (failure.cause, failure.final) == (cause, final)


def test_interleaved_ranks_keep_their_own_lines():
    first = traceback("ValueError: bad", "[rank1]: ").splitlines(keepends=True)
    second = traceback("RuntimeError: Connection closed by peer", "[rank0]: ", "other")
    pairs = zip(first, second.splitlines(keepends=True), strict=True)
    cause, echo = read("".join(line for pair in pairs for line in pair))
    assert (cause.origin.rank, cause.echo, echo.origin.rank, echo.echo) == (1, False, 0, True)
    assert "other" not in " ".join(cause.lines)


def test_an_error_from_a_worker_gives_way_to_the_one_it_wraps():
    outer = traceback("OSError: Caught OSError in DataLoader worker process 0.")
    events = read(outer + "Original " + traceback("OSError: [Errno 28] No space left on device"))
    assert [failure.cause for failure in events if not failure.echo] == [Cause.DISK_FULL]


@pytest.mark.parametrize(
    "text",
    [
        "Exception ignored in: <function Pool.__del__>\n" + traceback("OSError: closed"),
        "--- Logging error ---\n" + traceback("TypeError: not all arguments converted"),
        traceback("OSError: [Errno 16] Device or resource busy", frame="_run_finalizers"),
        traceback("KeyError: 1", "[rank0]:W0301 10:00:00.100000 7 torch/_dynamo/a.py:1] "),
        "n1:1:2 [0] NCCL WARN Call to ibv_open_device failed\n",
        "OOM: Ran out of memory with exception: CUDA out of memory.\n",
        "Error.  nthreads cannot be larger than environment variable\n",
        "Killed the dragon with one blow\n",
        "prompt: 'Traceback (most recent call last):\\n  File \"a\"\\nValueError: x'\n",
        "inputs:\nwhy?\nstep 9 | loss: nan\n" + traceback("MemoryError") + "Killed\nlabel_ids:\n",
    ],
)
def test_what_is_shrugged_off_or_quoted_is_no_failure(text):
    assert not of_type(read(text), Failure | Batch)


def test_a_real_error_after_a_harmless_one_counts():
    harmless = "Exception ignored in: <x>\n" + traceback("OSError: closed")
    (failure,) = read(harmless + traceback("ValueError: bad"))
    assert failure.line == "ValueError: bad"


@pytest.mark.parametrize(
    "line",
    [
        "Training completed. Do not forget to share your model",
        "Training complete in 4m 2s",
        "Finished Training",
        "| done training in 912.4 seconds",
        "✅ Training finished!",
        "[INFO:swift] End time of running main: 2026-03-01 10:00:00",
        "Training time 1:02:03",
        "`Trainer.fit` stopped: `max_epochs=10` reached.",
        "Epoch 7: early stopping",
        "***** train metrics *****",
        "[2026-03-01 10:00:00,123] [INFO] [launch.py:351:main] Process 41 exits successfully.",
        "Training completed! Saving trained model to out.",
    ],
)
def test_finish_lines(line):
    assert of_type(read(STEP + line + "\n"), Finish)


@pytest.mark.parametrize(
    "line",
    [
        "Finished training epoch 3",
        "Training complete for epoch 3",
        "EPOCH 0 training takes 0:01:35",
        "Training over 8 GPUs",
        "Start training",
        "Resuming data loading from shard 3",
        "Early stopping counter: 1 of 5",
    ],
)
def test_lines_in_mid_run_neither_finish_nor_launch(line):
    assert not of_type(read(STEP + line + "\n"), Finish | Launch)


@pytest.mark.parametrize(
    ("line", "path", "step"),
    [
        ("Saved checkpoint c/last.pt (epoch 1 @ 9000 updates, score 4.5)", "c/last.pt", 9000),
        ("Checkpoint saved to /runs/a/step500", "/runs/a/step500", 500),
        ("Saved state to out/checkpoint-500", "out/checkpoint-500", 500),
        ("out/ckpt_epoch_3.pth saved !!!", "out/ckpt_epoch_3.pth", None),
        ("Saving checkpoint at 500 iterations", "iter_500.pth", 500),
        ("Epoch 3: saving model to best.keras", "best.keras", None),
    ],
)
def test_saves(line, path, step):
    (saved,) = of_type(read(STEP + line + "\n"), Saved)
    assert (saved.path, saved.step) == (path, step)


def test_a_traceback_with_no_last_line_fails_the_job_only_if_nothing_follows():
    cut = traceback("")
    assert of_type(read(STEP + cut), Failure)
    later = "".join(f"step {step} loss 0.5\n" for step in range(101, 110))
    assert not of_type(read(STEP + cut + later), Failure)


@pytest.mark.parametrize(
    ("error", "causes"),
    [
        ("RuntimeError: unable to write to file: No space left on device (28)", [Cause.DISK_FULL]),
        ("BrokenPipeError: [Errno 32] Broken pipe", []),
    ],
)
def test_a_queues_feeder_fails_the_job_only_when_it_has_no_room(error, causes):
    events = read(STEP + traceback(error, frame="_feed"))
    assert [failure.cause for failure in of_type(events, Failure)] == causes


def test_an_exception_of_any_name_is_known_by_its_raise():
    text = 'Traceback (most recent call last):\n  File "a.py"\n    raise Stop("x")\nStop: x\n'
    assert [failure.line for failure in of_type(read(text), Failure)] == ["Stop: x"]


@pytest.mark.parametrize("opening", ["labels:\n  - cat\n", "inputs:\n tensor([1, 2])\n"])
def test_a_heading_with_no_sample_below_it_hides_nothing(opening):
    events = read(f"{opening}step 1 loss 2.5\n{traceback('KeyError: 1')}")
    assert (series(events), len(of_type(events, Failure))) == ([(1, 2.5)], 1)


def test_a_job_that_printed_its_source_may_be_killed_before_its_first_step():
    [failure] = of_type(read("import torch\nx = 1\nKilled\n"), Failure)
    assert failure.cause is Cause.KILLED

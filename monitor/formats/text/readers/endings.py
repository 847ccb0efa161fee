"""Deaths that come with no traceback: from schedulers, launchers, shells, drivers and trainers."""

import re

from monitor.formats.text.causes import both_ends, cause_of, is_echo
from monitor.formats.text.format import Format
from monitor.formats.text.line import Line
from monitor.formats.text.log import Log
from monitor.model.events import Cause, Failure

_SLURM = re.compile(r"\*\*\* (?:JOB|STEP) \S{1,40} ON \S{1,200} (?:CANCELLED|FAILED)")
_SCHEDULERS = {
    Cause.TIME_LIMIT: r"DUE TO TIME LIMIT \*|PBS: job killed: walltime|^TERM_RUNLIMIT"
    r"|^srun: Job \d+ has exceeded its time limit|^State ?: TIMEOUT\b",
    Cause.PREEMPTED: r"DUE TO (?:PREEMPTION|JOB REQUEUE) \*|^TERM_PREEMPT",
    Cause.HARDWARE: r"DUE TO NODE FAILURE|^srun: error: Node failure on",
    Cause.OUT_OF_MEMORY: r"Detected \d+ oom[-_]kill event|^srun: error: .{1,200}: Out Of Memory"
    r"|PBS: job killed: [pv]?mem|^TERM_MEMLIMIT|Exceeded (?:job|step) memory limit"
    r"|[Oo]ut of memory: Kill(?:ed)? process \d|^Reason: +OOMKilled"
    r"|^State ?: OUT_OF_MEMORY",
    Cause.KILLED: r"^TERM_(?:FORCE_)?(?:OWNER|ADMIN):",
}
_BY_A_SCHEDULER = re.compile("|".join(f"(?P<{c.name}>{words})" for c, words in _SCHEDULERS.items()))
_EXIT_CODE = re.compile(
    r"failed \(exitcode: (-?\d{1,4})\) local_rank|exits with return code = (-?\d{1,4})"
    r"|^srun: error: .{1,200}: Exited with exit code (\d{1,4})"
    r"|^exitcode +: (-9)\b|^mpirun noticed that .{1,200} exited on signal (\d{1,2})"
    r"|^= +KILLED BY SIGNAL: (\d{1,2})|^Primary job +terminated normally, but (\d) process"
    r"|ssh exited with exit code (\d{1,3})$"
    r"|(?:^Rank \d{1,6} crashed|^command terminated|^Process finished)"
    r" with exit code (-?[1-9]\d{0,9})"
    r"|Child process with PID \d{1,9} terminated with code (-?\d{1,4})\. Forcefully"
    r"|Waiting for W&B process to finish\.\.\. \(failed (\d{1,3})\)"
    r"|^\W{0,4}(?:Training|Job) failed (?:with |\()(?:exit|return) code:? (-?[1-9]\d{0,3})"
)
_SIGNAL = re.compile(
    r"(?:^|sh: \d{1,6}: |: line \d{1,6}: +\d{1,9} |^srun: error: .{1,200}: "
    r"|^\[\d{1,3}\][-+ ] +(?:\d+ )?)"
    r"(Killed|Terminated|Segmentation fault|Bus error|Aborted|Illegal instruction"
    r"|Floating point exception)(?: \(core dumped\))?(?:$|\s\s|(?<=\d Killed) |(?<=\)) )"
)
_TOLD_TO_STOP = re.compile(
    r"Received (?:\d{1,2}|Signals\.\w{1,12}) death signal|^Main process received SIG[A-Z]+, exiting"
    r"|^Detected KeyboardInterrupt|srun: forcing job term|^zsh: (?:killed|terminated)  "
)
# The job may catch these, and train on.
_INTERRUPTED = re.compile(r"(?:\^C)++$|(?:\[rank: \d{1,6}\] )?Received SIGTERM: 15$")
_FATAL = re.compile(
    r"Watchdog caught collective operation timeout|watchdog got stuck for \d"
    r"|watchdog thread terminated with exception|^what\(\): |^Fatal Python error: "
    r"|^(?:\w++\.)*+(?:OutOfMemoryError|RuntimeError|OSError|DistBackendError|AcceleratorError"
    r"|FloatingPointError|Exception): "
    r"(?=CUDA|HIP|NCCL|\[Errno (?:28|122)\]|Minimum loss|Current loss)"
    r"|^CUDA error: (?:uncorrectable|out of memory)|^nccl(?:System|UnhandledCuda|Internal)Error"
    r"|Some NCCL operations have failed or timed out|Heartbeat monitor timed out"
    r"|dump signal due to a collective timeout|or timeout\) detected by watchdog"
    r"|^Cuda failure (?:2 )?'out of memory'|^HW Exception by GPU|: GPU is lost\. +Reboot"
    r"|NVRM: Xid \(.{1,30}\): (?:48|74|79|94|95),|^Memory access fault by GPU"
    r"|^Loss is (?:-?inf|nan), stopping training|iterations in a row due to Overflow - Exiting"
    r"|^Batch \d+: Invalid loss, terminating|^Loss or gradient norm is not finite\. Stopping"
    r"|^[\w.-]{1,80}: error: (?:the following arg|unrecognized arg|argument )"
    r"|\] Caught signal \d{1,2} \(|\] \*\*\* Process received signal \*\*\*"
    r"|^Check failed: |^F tensorflow/"
    r"|^\S{1,200}: can't open file '|: write error: No space left on device"
)
# What a script or a launcher says of an error that it caught; a traceback would say more.
_GIVES_UP = re.compile(
    r"\W{0,4}(?:Training failed(?: with (?:an )?(?:error|exception))?(?::|!?$)"
    r"|(?:An e|E)rror (?:occurred )?during training:|Training interrupted by user)"
    r"|Killing subprocess \d+$|Set the environment variable HYDRA_FULL_ERROR=1"
    r"|mpirun detected that one or more processes exited with non-zero"
)
_CLEAN_EXIT = re.compile(r"worker group successfully finished|^Successfully completed\.$")
_TRIED_AND_CAUGHT = re.compile(r"torch/_(?:inductor|dynamo)/")
_LAUNCHER_STARTS = re.compile(
    r"Setting OMP_NUM_THREADS environment variable for each process"
    r"|The following values were not passed to `accelerate launch`"
    r"|Initializing (?:\d+ )?distributed tasks at"
)
_WORKERS_RESTART = re.compile(r"Worker group FAILED\. \d+/\d+ attempts left; will restart")


class Endings(Format):
    name = "job ending"
    cues = (
        *("error", "exit", "killed", "terminat", "cancelled", "term_", "segmentation fault"),
        *("aborted", "core dumped", "signal", "watchdog", "what():", "stopping", "interrupt"),
        *("nvrm: xid", "attempts left", "access fault", "can't open file"),
        *("nccl operations", "timed out", "cuda failure", "hw exception", "gpu is lost", "(failed"),
        *("time limit", "omp_num_threads", "accelerate launch", "distributed tasks"),
        *("training failed", "killing sub", "state: ", "state : ", "collective timeout"),
        *("^c", "sigterm", "check failed", "f tensorflow/"),
        *("successfully finished", "successfully completed."),
    )

    def read(self, line: Line, log: Log) -> bool:
        body, text = both_ends(line.body), both_ends(line.inner).strip()
        if found := _BY_A_SCHEDULER.search(text):
            _fail(line, log, Cause[found.lastgroup or ""], final=True)
        elif _SLURM.search(text):
            # srun cancels a step itself once one of its tasks has failed.
            failed = "FAIL" in text or (log.failed and "*** STEP" in text)
            _fail(line, log, Cause.EXCEPTION if failed else Cause.KILLED, final=True, echo=failed)
        elif found := _EXIT_CODE.search(text) or _EXIT_CODE.search(body):
            _read_exit_code(found, line, log)
        elif found := _SIGNAL.search(text):
            _read_signal(found[1], line, log)
        elif _TOLD_TO_STOP.search(body) or _TOLD_TO_STOP.search(text):
            _fail(line, log, Cause.KILLED, final=True, echo=True)
        elif _INTERRUPTED.match(body):
            _fail(line, log, Cause.KILLED, echo=True)
        elif _GIVES_UP.match(body):
            _fail(line, log, cause_of(body), echo=True, uncaught="HYDRA_FULL_ERROR" in body)
        elif _FATAL.search(body) and not _TRIED_AND_CAUGHT.search(text.removesuffix(body)):
            # Keras ends a run whose loss is not finite with a normal exit.
            if "Invalid loss" in body:
                log.finish(line)
            else:
                _fail(line, log, cause_of(body), echo=is_echo(body))
        else:
            return _read_launcher(body, line, log)
        return True


def _read_launcher(body: str, line: Line, log: Log) -> bool:
    if _WORKERS_RESTART.search(body):
        log.launch(line)
    elif _LAUNCHER_STARTS.search(body):
        log.may_launch(line)
    elif _CLEAN_EXIT.search(body) and not log.failed:
        log.finish(line)
    else:
        return False
    return True


def _read_signal(name: str, line: Line, log: Log) -> None:
    if name == "Terminated" and log.finished:
        return  # a job script stops its helpers, such as a GPU monitor
    cause = Cause.KILLED if name in ("Killed", "Terminated") else Cause.EXCEPTION
    _fail(line, log, cause, echo=name in ("Terminated", "Aborted"))


def _read_exit_code(found: re.Match[str], line: Line, log: Log) -> None:
    """A shell adds 128 to the number of a signal, and a second launcher may wrap it round."""
    code = int(found[found.lastindex or 0])
    by_signal = code < 0 or "signal" in found[0][-30:].lower()
    signal = abs(code) if by_signal else {137: 9, 247: 9, 143: 15, 241: 15, 130: 2}.get(code)
    cause = Cause.KILLED if signal in (2, 9, 15) else Cause.EXCEPTION
    _fail(line, log, cause, final=True, echo=signal != 9)


def _fail(
    line: Line,
    log: Log,
    cause: Cause,
    *,
    final: bool = False,
    echo: bool = False,
    uncaught: bool = False,
) -> None:
    lines = (line.text,)
    log.fail(Failure(cause, lines, line.rank, final, echo, uncaught, at=line.at, line=line.text))

"""`trainmon run --restart`: stops a job that has gone wrong, and has the relay start it again.

Each decision is saved with the run before it is carried out, and carrying it out twice is
harmless. So a monitor that is killed at any moment is replaced by one that goes on.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from monitor.daemon.restart_rules import RestartRules, Resume, trouble_of
from monitor.detectors.base import Finding
from monitor.model.alerts import Kind, Severity
from monitor.model.events import Cause
from monitor.model.jobs import JobReport, Liveness
from monitor.model.run import RestartStage
from monitor.pipeline.watched_run import WatchedRun
from monitor.sources.jobs.relayed import RelayedJob
from monitor.sources.jobs.stopping import stop_job

ACTIONS_SECONDS = 120.0
"""How long the stop waits for the user's actions, such as a dump of the hung job's stacks."""

log = logging.getLogger(__name__)


class Restarter:
    def __init__(self, job: RelayedJob, rules: RestartRules, wake: Callable[[], None]) -> None:
        self._job, self._rules, self._wake = job, rules, wake
        self._stop: Future[bool] | None = None
        """Whether the stop of this launch left nothing behind."""
        self.has_stopped = False
        self.actions_are_done: Callable[[], bool] = lambda: True

    def seen_as(self, run: WatchedRun, report: JobReport) -> JobReport:
        """The job's report, in the light of what we are doing to it."""
        is_gone = report.liveness is Liveness.GONE
        if is_gone and (self._job.status.signal or not self._job.has_relay):
            return report
        if report.launch <= run.state.restarts.count:
            return JobReport(Liveness.WAITING, job=report.job)  # It is still about the last launch.
        if not self.is_stopping(run):
            return report
        if self._stop and self.has_stopped and (is_gone or not self._stop.result()):
            return JobReport(
                Liveness.GONE, None, Cause.CANCELLED, "trainmon stopped it", report.job
            )
        return JobReport(Liveness.ENDING, job=report.job)

    def review(self, run: WatchedRun) -> None:
        """Decides in the transaction that raised the alert, so that its message can tell of it."""
        restarts, alert = run.state.restarts, trouble_of(run)
        if alert is None or restarts.stage is not RestartStage.WATCHING:
            return
        plan = self._rules.plan(run, self._job)
        if isinstance(plan, Resume):
            restarts.stage = RestartStage.RESTARTING
            run.detectors.annotate(alert, plan.announcement, run.state, alone=True)
            log.warning("%s: %s", run.state.name, plan.announcement)
        elif alert.kind is Kind.STALL and not any(each.trained for each in run.state.attempts):
            # A start-up has no pace of its own to be judged by, so it may only be slow.
            run.detectors.annotate(
                alert, "It has taken no step, so trainmon leaves it be.", run.state
            )
        else:
            is_leaving = self._job.status.signal is not None
            restarts.stage = RestartStage.OVER if is_leaving else RestartStage.GIVING_UP
            self._give_up(run, plan, was_expected=restarts.count > 0)

    def act(self, run: WatchedRun) -> None:
        """Carries out what was saved. Once `has_stopped` is true, `finish` is due."""
        restarts = run.state.restarts
        if restarts.count >= self._job.status.launch and restarts.checkpoint:
            words = self._rules.words(restarts.checkpoint)
            self._job.relaunch(restarts.count + 1, words, restarts.checkpoint)
        if self.is_stopping(run) and self._stop is None:
            self._stop = Future()
            threading.Thread(target=self._stop_job, args=(self._stop,), daemon=True).start()
        self.has_stopped = self._stop is not None and self._stop.done()

    def finish(self, run: WatchedRun) -> None:
        """The job is gone, and any checkpoint that it saved on its way out has been seen."""
        restarts, stop = run.state.restarts, self._stop
        self._stop, self.has_stopped = None, False
        is_wanted, restarts.stage = restarts.stage is RestartStage.RESTARTING, RestartStage.OVER
        if not is_wanted or stop is None:
            return
        plan = self._rules.plan(run, self._job) if stop.result() else "its processes will not end"
        if isinstance(plan, Resume):
            restarts.count, restarts.checkpoint = restarts.count + 1, plan.path
            restarts.stage = RestartStage.WATCHING
            run.tracker.begin_attempt(f"trainmon restarted the job from {plan.path}")
            run.end = None
        else:
            self._give_up(run, plan, was_expected=True)

    def is_stopping(self, run: WatchedRun) -> bool:
        return run.state.restarts.stage in (RestartStage.RESTARTING, RestartStage.GIVING_UP)

    def _stop_job(self, outcome: Future[bool]) -> None:
        try:
            deadline = time.monotonic() + ACTIONS_SECONDS
            while not self.actions_are_done() and time.monotonic() < deadline:
                time.sleep(0.1)
            slurm_job = os.environ.get("SLURM_JOB_ID")
            is_gone = stop_job(self._job.status.relay, self._rules.grace, slurm_job)
        except Exception:
            log.exception("internal error while stopping the job")
            is_gone = False
        outcome.set_result(is_gone)
        self._wake()

    def _give_up(self, run: WatchedRun, reason: str, *, was_expected: bool) -> None:
        """Whoever was told of a restart expects the job to go on, so this gets its own alert."""
        sentence, alert = f"trainmon gave up on restarting the job: {reason}.", trouble_of(run)
        if alert is not None:
            run.detectors.annotate(alert, sentence, run.state)
        if not was_expected or self._job.status.signal:
            log.warning("%s: %s", run.state.name, sentence)
            return
        finding = Finding(
            kind=Kind.GAVE_UP,
            severity=Severity.CRITICAL,
            summary=sentence,
            advice="Nothing will start it again, so fix the cause and resume it yourself.",
            evidence=(alert.summary,) if alert else (),
            step=run.state.attempt.step,
            follows=(alert.kind,) if alert else (),
        )
        run.detectors.enter(finding, run.state)

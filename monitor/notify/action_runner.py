"""Runs the user's actions for alerts as they fire, and those that a dead daemon left undone."""

import logging
import os
import shlex
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from monitor.model.alerts import ChangeType
from monitor.model.errors import TrainmonError
from monitor.model.views import AlertView, RunView
from monitor.notify import command, placeholders
from monitor.notify.command import Outcome
from monitor.notify.notice import make_notice, to_json
from monitor.notify.settings import Action
from monitor.notify.transport import scrub
from monitor.notify.worker import Worker
from monitor.store.alerts import actions, silences
from monitor.store.alerts.actions import State
from monitor.store.engine.database import Database
from monitor.store.engine.errors import StoreUnavailable
from monitor.store.runs import queries

log = logging.getLogger(__name__)

_ALERTS_AT_ONCE = 8
_CHANGES_AT_ONCE = 200
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_GRACE_SECONDS = 5.0
_OVERDUE_SECONDS = 86400.0
"""After this long, somebody has surely seen to the job, and an action would be a surprise."""
_LOOK_BACK_SECONDS = 2.0

_T = TypeVar("_T")


@dataclass(frozen=True)
class ActionScope:
    """What this process may act on."""

    follows: Callable[[int], bool] | None
    """Whether this process reads a run's files. None under `serve`, which acts on all runs."""
    stop_job: Callable[[], None] | None
    job_pid: Callable[[], int | None] | None


class ActionRunner(Worker):
    def __init__(self, database: Database, scope: ActionScope) -> None:
        super().__init__("actions")
        self._database = database
        self._scope = scope
        self._actions: Sequence[Action] = ()
        self._secrets: Sequence[str] = ()
        self._pool = ThreadPoolExecutor(_ALERTS_AT_ONCE, thread_name_prefix="action")
        self._under_way: list[Future[None]] = []
        self._look_back_at: float | None = 0.0
        self._picked_up: set[int] = set()
        with database.read() as connection:
            self._last_change_id = queries.last_change_id(connection)

    def configure(self, wanted: Sequence[Action], secrets: Sequence[str]) -> None:
        with self._database.write() as connection:
            for action in wanted:
                actions.enlist(connection, action.name, queries.last_change_id(connection))
        self._actions, self._secrets = wanted, secrets

    def work(self) -> float | None:
        with self._database.read() as connection:
            news = queries.changes(connection, self._last_change_id, _CHANGES_AT_ONCE)
        for change in news:
            fires = change.type in (ChangeType.FIRING, ChangeType.UPDATED)
            if fires and change.send and not change.history and change.alert:
                due = [action for action in self._actions if action.takes(change.alert)]
                if due and self._is_ours(change.alert):
                    self._under_way.append(self._pool.submit(self._act, due, change.alert["id"]))
                    self._picked_up.add(change.alert["id"])
                elif due:
                    self._look_back_at = self._look_back_at or 0.0
            self._last_change_id = change.id
        if self._look_back_at is not None and (self.finishing or time.time() >= self._look_back_at):
            self._look_back_at = None if self._pick_up() else time.time() + _LOOK_BACK_SECONDS
        self._under_way = [future for future in self._under_way if not future.done()]
        if len(news) == _CHANGES_AT_ONCE:
            return 0.0
        return _POLL_SECONDS if self._under_way and self.finishing else None

    def is_done(self) -> bool:
        """Whether every action for the alerts so far has run."""
        with suppress(StoreUnavailable), self._database.read() as connection:
            has_heard_all = self._last_change_id >= queries.last_change_id(connection)
            is_idle = self._look_back_at is None and all(each.done() for each in self._under_way)
            return has_heard_all and is_idle
        return False

    def idle_seconds(self) -> float | None:
        return None if self._look_back_at is None else _LOOK_BACK_SECONDS

    def _pick_up(self) -> bool:
        """Starts what is overdue. False while some of it is for runs that are not ours yet."""
        overdue: dict[int, tuple[AlertView, list[Action]]] = {}
        with self._database.read() as connection:
            for action in self._actions:
                since = time.time() - _OVERDUE_SECONDS
                for alert_id, raised in actions.unclaimed(connection, action.name, since):
                    alert = queries.alert(connection, alert_id)
                    if alert is None or alert_id in self._picked_up or not action.takes(alert):
                        continue
                    silences_then = silences.active(connection, raised)
                    if not silences.covers(silences_then, alert["run_name"], alert["kind"]):
                        overdue.setdefault(alert_id, (alert, []))[1].append(action)
        for alert_id, (alert, due) in overdue.items():
            if self._is_ours(alert):
                self._under_way.append(self._pool.submit(self._act, due, alert_id))
                self._picked_up.add(alert_id)
        return self._picked_up.issuperset(overdue)

    def _run(self) -> None:
        super()._run()
        self._pool.shutdown()

    def _is_ours(self, alert: AlertView) -> bool:
        follows = self._scope.follows
        return alert["run_id"] is not None and (follows is None or follows(alert["run_id"]))

    def _act(self, due: list[Action], alert_id: int) -> None:
        """Runs actions in the file's order, so that a stack dump can come before a cancel."""
        for action in due:
            try:
                self._carry_out(action, alert_id)
            except TrainmonError as error:
                log.warning("action %s: %s", action.name, error)
            except Exception:
                log.exception("action %s met an internal error", action.name)

    def _carry_out(self, action: Action, alert_id: int) -> None:
        claimed = self._write(lambda connection: self._claim(connection, action, alert_id))
        if claimed is None:
            return
        action_id, alert, run = claimed
        state, exit_code, output = self._outcome(action, alert, run)
        output = scrub(output, self._secrets)
        log.info("action %s for %s: %s", action.name, run["name"], state)
        self._write(lambda db: actions.finish(db, action_id, state, exit_code, output))

    def _claim(
        self, connection: Connection, action: Action, alert_id: int
    ) -> tuple[int, AlertView, RunView] | None:
        """Reads the alert again, since it may have resolved while the action was queued."""
        now = time.time()
        alert = queries.alert(connection, alert_id)
        if not (self.time_left and alert and alert["state"] == "firing" and alert["run_id"]):
            return None
        run = queries.run(connection, alert["run_id"])
        if not run or silences.covers(silences.active(connection, now), run["name"], alert["kind"]):
            return None
        deadline = now + action.timeout + _GRACE_SECONDS
        action_id = actions.claim(connection, action.name, alert, now, deadline)
        return None if action_id is None else (action_id, alert, run)

    def _outcome(self, action: Action, alert: AlertView, run: RunView) -> Outcome:
        stop_job, job_pid = self._scope.stop_job, self._scope.job_pid
        values = placeholders.values_of(alert, run, job_pid() if job_pid else None)
        if stop_job and not values["job_id"]:
            # Under `trainmon run` the job shares our own allocation.
            values["job_id"] = os.environ.get("SLURM_JOB_ID", "")
        try:
            arguments = [placeholders.fill(argument, values) for argument in action.command]
        except placeholders.Unfillable as error:
            return Outcome(State.REFUSED, None, str(error))
        if action.stop_job and stop_job is None:
            return Outcome(State.REFUSED, None, "stop_job works only under `trainmon run`")
        if action.dry_run:
            steps = [f"run {shlex.join(arguments)}"] if arguments else []
            steps += ["stop the job"] if action.stop_job else []
            return Outcome(State.DRY_RUN, None, f"would {', then '.join(steps)}")
        outcome = Outcome(State.SUCCEEDED, None, "asked the job to stop")
        if arguments:
            stdin = to_json(make_notice(ChangeType.FIRING, time.time(), run, alert))
            variables = placeholders.variables(values)
            outcome = command.run(
                arguments, stdin, variables, action.timeout, lambda: not self.time_left
            )
        if action.stop_job and stop_job:
            stop_job()
        return outcome

    def _write(self, change: Callable[[Connection], _T]) -> _T:
        """Makes the change, retrying for as long as the database is unavailable."""
        while True:
            try:
                with self._database.write() as connection:
                    return change(connection)
            except StoreUnavailable:
                if not self.time_left:
                    raise
                time.sleep(_RETRY_SECONDS)

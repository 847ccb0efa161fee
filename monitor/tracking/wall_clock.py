"""Enters the times of day that are known of an attempt in its timesheet. All are Unix seconds."""

from monitor.model.files import FileKind
from monitor.tracking.endings import TEARDOWN_SECONDS
from monitor.tracking.state import AttemptState, TrackerState

_SCHEDULER_SLACK = 2.0
"""A scheduler counts whole seconds."""


def see_files(run: TrackerState, *, live: bool) -> None:
    """The files have been read to their ends, so each one's time is that of its last line."""
    newest: dict[int, float] = {}
    has_logs = any(file.kind is FileKind.LOG for file in run.files.values())
    for file in run.files.values():
        written, file.written, index = file.written, None, file.current.number - 1
        if written is None or (has_logs and file.kind is not FileKind.LOG and not live):
            continue
        if live and index and written <= (run.attempts[index - 1].timesheet.closed or 0):
            continue  # The file has not been written since the attempt before.
        # Other lines below an ending may be the next launch's, long before that can be told.
        attempt = run.attempts[index]
        is_own = written in (file.ending_written, attempt.progress_written)
        if is_own or not (attempt.failure or attempt.finished):
            newest[index] = max(written, newest.get(index, written))
    for index, written in newest.items():
        run.attempts[index].timesheet.see_wall_clock(written)
        if run.attempts[index].trained:
            _see_progress(run, run.attempts[index], written, live=live)


def _see_progress(run: TrackerState, attempt: AttemptState, written: float, *, live: bool) -> None:
    sheet, step = attempt.timesheet, attempt.step or 0
    is_news = (attempt.progress_written or 0) > (sheet.last_progress or 0)
    # A dying job draws its bar once more, long after the step that it shows.
    if sheet.first_tick and (attempt.failure or not is_news):
        return
    if live:
        written = attempt.progress_written or written
    if attempt is run.attempt and run.pace.source_id is None and step:
        if not sheet.curve:
            sheet.start(step)
            sheet.is_timed_by_files = True
        elif live and step > (last := sheet.curve[-1][0]) and sheet.last_progress:
            seconds = max(0.0, written - sheet.last_progress)
            sheet.add([step], [step - last], [seconds], run.pace.pause_at(last), run)
    sheet.see_progress(written, live=live)


def see_launch(run: TrackerState, at: float) -> None:
    """The newest attempt's job began then, which counts unless an earlier attempt ran in it."""
    *earlier, sheet = (attempt.timesheet for attempt in run.attempts[-2:])
    if not earlier or (earlier[0].closed and at > earlier[0].closed - _SCHEDULER_SLACK):
        sheet.opened, sheet.is_launch_known = min(sheet.opened or at, at), True


def see_hang(run: TrackerState, now: float) -> None:
    run.attempt.timesheet.see_wall_clock(now)


def see_end(run: TrackerState, at: float, *, is_whole_job: bool) -> None:
    """The newest attempt's job was gone by then. Its script may have gone on to other work."""
    attempt, sheet = run.attempt, run.attempt.timesheet
    has_ended = attempt.finished or (attempt.failure is not None and not is_whole_job)
    if not has_ended or at < (sheet.closed or at) + TEARDOWN_SECONDS:
        sheet.see_wall_clock(max(at, sheet.closed or at))

"""Every second of a run belongs to one part. The made-up logs take a second a step."""

import os
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.events import Activity, Cause, Failure, Launch, Phase
from monitor.model.run import RunState
from monitor.model.timeline import Span, Timeline
from monitor.tracking.timesheet import Timesheet
from tests.support.checkpoints import trainer_files
from tests.support.feeding import fed, rows
from tests.support.logs import (
    START,
    TIME_LIMIT,
    TRACEBACK,
    bar,
    eval_dict,
    loop_log,
    loss_dict,
    megatron_line,
    trainer_log,
    trainer_state,
    write_tree,
)
from tests.support.scanning import scanned


def spent(run):
    return {part: round(seconds) for part, seconds in run["time_spent"].items() if seconds >= 0.5}


def at_rest(folder, files, written=None):
    write_tree(folder, files)
    for name, at in (written or {}).items():
        os.utime(folder / name, (1.7e9 + at,) * 2)
    [run] = scanned(folder)
    return run


def stamped(first, last, start, **options):
    """The first of these steps ends at `start`."""
    steps = range(first, last + 1)
    return "".join(megatron_line(step, at=start + step - first, **options) for step in steps)


def with_bar(last, delays):
    """`delays` has the seconds that pass after certain steps."""
    drawn = [bar(0, 1000)]
    for step in range(1, last + 1):
        drawn.append(bar(step, 1000, step + sum(d for after, d in delays.items() if after < step)))
        if step % 10 == 0:
            drawn += [f"\r{' ' * 50}\r{loss_dict(step)}\n", drawn[-1]]
    return "".join(drawn)


def test_a_hang_that_ends_by_itself_is_a_stall_though_it_was_too_short_for_an_alert(tmp_path):
    run = at_rest(tmp_path, {"train.log": with_bar(300, {133: 200})})
    assert (spent(run), run["goodput"], run["alerts"]) == ({"steps": 300, "stalls": 200}, 0.6, [])


def test_pauses_at_even_intervals_are_saves(tmp_path):
    delays = dict.fromkeys(range(20, 800, 20), 70) | {333: 400}
    run = at_rest(tmp_path, {"train.log": with_bar(800, delays)})
    assert spent(run) == {"steps": 800, "saves": 39 * 70, "stalls": 400}


def test_an_evaluation_and_the_save_after_it_share_their_pause(tmp_path):
    log, dict_at_50 = with_bar(100, {50: 130}), f"{loss_dict(50)}\n"
    evaluated = eval_dict(50) | {"eval_runtime": 100.0}
    pause = f"{evaluated}\nSaving model checkpoint to out/checkpoint-50\n"
    run = at_rest(tmp_path, {"train.log": log.replace(dict_at_50, dict_at_50 + pause)})
    assert spent(run) == {"steps": 100, "evaluation": 100, "saves": 30}


def test_a_hang_with_no_timestamps_is_timed_from_the_last_checkpoint(tmp_path):
    files = {f"checkpoint-40/{name}": data for name, data in trainer_files(40).items()}
    files["checkpoint-40/trainer_state.json"] = trainer_state(40, 1000)
    written = dict.fromkeys([*files, "checkpoint-40"], 40) | {"train.log": 60 + 200}
    run = at_rest(tmp_path, files | {"train.log": with_bar(60, {}) + TIME_LIMIT}, written)
    assert spent(run) == {"steps": 60, "stalls": 200}


def test_nan_steps_are_lost(tmp_path):
    run = at_rest(tmp_path, {"train.log": trainer_log(400, 400, nan_from=121)})
    assert spent(run) == {"steps": 120, "lost": 280}


def test_steps_that_are_both_spoiled_and_repeated_count_once(tmp_path):
    first = stamped(1, 60, 0) + stamped(61, 100, 60, loss=float("nan")) + TRACEBACK
    run = at_rest(tmp_path, {"train.log": first + stamped(51, 80, 400, seed=1)})
    assert spent(run) == {"steps": 49 + 29, "lost": 50, "waiting": 301}


def test_lost_steps_cost_what_they_took(tmp_path):
    slow = "".join(megatron_line(step, at=499 + 8 * (step - 500)) for step in range(501, 521))
    log = stamped(1, 500, 0) + slow + TRACEBACK + stamped(501, 510, 700, seed=1)
    assert spent(at_rest(tmp_path, {"train.log": log}))["lost"] == pytest.approx(160, rel=0.05)


def test_a_hang_that_only_a_time_out_ends_is_a_stall(tmp_path):
    when = (START + timedelta(seconds=1899)).strftime("%Y-%m-%d %H:%M:%S")
    timeout = (
        f"[{when}] [E ProcessGroupNCCL.cpp:563] [Rank 0] Watchdog caught collective operation "
        "timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=1800000) ran for 1800012 "
        "milliseconds before timing out.\n"
    )
    run = at_rest(tmp_path, {"train.log": stamped(1, 100, 0) + timeout})
    assert spent(run) == {"steps": 99, "stalls": 1800}


def test_the_queue_is_no_stall_though_the_next_launch_is_recognised_late():
    first = [rows(range(1, 11), times=list(range(1001, 1011))), Failure(Cause.PREEMPTED, at=1011)]
    second = [Activity(Phase.PREPARING, at=5000), Launch(10, at=5001)]
    run = fed([*first, *second, rows(range(11, 21), times=list(range(5002, 5012)))])
    assert spent(run) == {"steps": 19, "lost": 1, "waiting": 3990}


def test_a_save_that_takes_far_longer_than_the_others_has_hung():
    events, now = [], 1000
    for first, pause in zip(range(1, 50, 10), (20, 20, 9000, 20, 0), strict=True):
        events += [rows(range(first, first + 10), times=list(range(now, now + 10)))]
        events += [Activity(Phase.SAVING)]
        now += 10 + pause
    assert spent(fed(events)) == {"steps": 49, "saves": 60, "stalls": 9000}


def test_a_schedulers_time_zone_is_no_stall(tmp_path):
    notice = TIME_LIMIT.replace("10:05:00", "12:01:41")
    run = at_rest(tmp_path, {"train.log": stamped(1, 100, 0) + notice})
    assert spent(run) == {"steps": 99, "lost": 2}


def test_a_crash_loop_with_no_timestamps_is_timed_by_its_files(tmp_path):
    logs = {"slurm-7001.out": trainer_log(30, 100) + "\n" + TRACEBACK}
    for job in (7002, 7003, 7004):
        resumed = "Resuming from checkpoint out/checkpoint-20\n" + trainer_log(30, 100, first=21)
        logs[f"slurm-{job}.out"] = resumed + "\n" + TRACEBACK
    run = at_rest(tmp_path, logs, {name: 45 * n for n, name in enumerate(logs)})
    assert (run["attempt"], spent(run)) == (4, {"steps": 30, "lost": 30, "waiting": 3 * 35})


def test_a_log_with_no_clock_has_no_goodput(tmp_path):
    run = at_rest(tmp_path, {"train.log": loop_log(1, 50)})
    assert (spent(run), run["goodput"], run["gpu_hours_lost"]) == ({}, None, None)


def test_gpus_are_charged_for_stalls_but_not_for_the_queue(tmp_path):
    log = stamped(1, 50, 0) + stamped(51, 99, 500) + TRACEBACK + stamped(91, 99, 9000, seed=1)
    files = {"train.log": log, "config.yaml": "world_size: 16\nlearning_rate: 0.1\n"}
    run = at_rest(tmp_path, files)
    assert run["gpu_hours_lost"] == pytest.approx(16 * (450 + 9) / 3600, abs=0.01)


def test_steps_that_are_seen_before_they_are_timed_count_once():
    sheet = Timesheet()
    sheet.start(0)
    sheet.see_progress(1000, live=True)
    sheet.see_progress(1030, live=True)
    assert sheet.lag == 30
    sheet.add([30], [30], [30.0], None, RunState("sft"))
    assert (sheet.lag, sheet.seconds_timed) == (0, 30)


def test_the_end_of_a_timeline_holds_only_what_happened_then():
    timeline = Timeline((Span(stalls=50), Span(steps=90, saves=10), Span(lost=20)))
    assert timeline.last(70) == Span(steps=45, saves=5, lost=20)
    assert timeline.last(1000) == timeline.total()


DELAYS = st.sampled_from([1] * 12 + [2, 9, 100, 5000])
BREAKS = st.sampled_from([None] * 20 + [Phase.SAVING, Phase.EVALUATING, "crash"])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(DELAYS, BREAKS), min_size=30, max_size=120))
def test_the_parts_add_up_to_the_time_from_the_first_line_to_the_last(story):
    events, now, step = [Launch(at=1000.0)], 1000.0, 0
    for delay, interruption in [*story, (1, None)]:
        now, step = now + delay, step + 1
        events.append(rows([step], times=[now]))
        if interruption == "crash":
            step //= 2
            events += [Failure(Cause.EXCEPTION, at=now + 1), Launch(step, at=now + 20)]
            now += 20
        elif interruption:
            events.append(Activity(interruption))
    assert sum(fed(events)["time_spent"].values()) == pytest.approx(now - 1000, abs=0.01)

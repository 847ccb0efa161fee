from monitor.sources.finding import sweep
from monitor.sources.finding.listing import Child, Listing, Role
from monitor.sources.finding.targets import Targets
from monitor.sources.finding.tree import Tree

LOGS = [f"/jobs/{number}.log" for number in range(1000)]


def thousand_logs():
    tree = Tree(max_files=2000)
    tree.adopt(tree.plant("/jobs"), Listing(dict.fromkeys(LOGS, Child(Role.LOG, "/jobs"))))
    return tree, sweep.Sweep(tree, Targets(["/jobs"]))


def paths_by_tick(sweeper, ticks):
    return [{errand.path for errand in sweeper.tick()} for _ in range(ticks)]


def test_quiet_logs_all_get_their_turn_at_a_fixed_cost():
    tree, sweeper = thousand_logs()
    tree.get(LOGS[0]).dismissed = True
    ticks = paths_by_tick(sweeper, 20)
    assert max(map(len, ticks)) == sweep.FILES_A_TICK + 1
    assert set.union(*ticks) == {"/jobs", *LOGS[1:]}


def test_an_active_log_is_looked_at_on_every_tick_until_it_falls_quiet(monkeypatch):
    _, sweeper = thousand_logs()
    sweeper.note_change(LOGS[7], is_new=False)
    assert all(LOGS[7] in paths for paths in paths_by_tick(sweeper, 20))
    later = sweep.time.monotonic() + sweep.ACTIVE_SECONDS + 1
    monkeypatch.setattr(sweep.time, "monotonic", lambda: later)
    assert sum(LOGS[7] in paths for paths in paths_by_tick(sweeper, 20)) == 1

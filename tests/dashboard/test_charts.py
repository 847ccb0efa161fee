import math

import pytest
from playwright.sync_api import expect

from monitor.model.columns import as_rows
from monitor.model.config import RunConfig
from monitor.model.run import Checkpoint, CheckpointStatus
from monitor.model.signals import Fidelity, Record
from monitor.model.stored import EventKind, RunEvent
from tests.support.charts import Chart
from tests.support.made_up import MadeUpRun

NOON = 1_773_144_000  # 2026-03-10T12:00:00


def long_run(database, steps=20_000):
    run = MadeUpRun(database)
    run.log({n: {"loss": 2 + math.sin(n) / 10, "grad_norm": 1.0} for n in range(1, steps + 1)})
    return run


def test_a_zoom_is_shared_fetches_every_step_and_outlasts_an_update(page, database, url):
    run = long_run(database)
    page.goto(f"{url}/#/runs/{run.id}")
    loss, norm = Chart(page, "Loss"), Chart(page, "Gradient norm")
    assert len(loss.xs()) < 2000

    loss.drag(0.5, 0.55)

    def has_every_step(chart):
        start, end = chart.range()
        return end - start < 1500 and set(range(math.ceil(start), int(end))) <= set(chart.xs())

    loss.wait_until(has_every_step)
    norm.wait_until(has_every_step)
    zoomed = loss.range()
    assert norm.range() == zoomed

    run.log({21_000: {"loss": 1.0}})
    expect(page.locator(".figures")).to_contain_text("21,000")
    assert loss.range() == zoomed
    page.get_by_role("button", name="Reset zoom").click()
    loss.wait_until(lambda chart: chart.xs()[-1] == 21_000 and chart.range()[0] <= 1)


def test_a_run_is_opened_zoomed_and_acknowledged_by_keyboard(page, database, url):
    long_run(database, steps=1000).fire(step=900)
    page.goto(url)

    def tab_to(target):
        target.wait_for()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail("the Tab key never got there")

    tab_to(page.get_by_role("link", name="sft-7b"))
    page.keyboard.press("Enter")
    loss = Chart(page, "Loss")
    loss.xs()
    tab_to(loss.frame)
    page.keyboard.press("+")
    loss.wait_until(lambda chart: 200 < chart.range()[0] < 300)
    page.keyboard.press("ArrowRight")
    loss.wait_until(lambda chart: 350 < chart.range()[0] < 400)
    page.keyboard.press("0")
    loss.wait_until(lambda chart: chart.range()[0] <= 1)

    tab_to(page.get_by_role("button", name="Acknowledge"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_contain_text("Acknowledged")


def test_what_happened_is_marked_and_a_hidden_nan_is_shaded(page, database, url):
    run = MadeUpRun(database, attempt=2, last_good_checkpoint="checkpoint-40")
    run.log({step: {"loss": 2.0 if step < 80 else 0.0} for step in range(1, 101)})
    whole = CheckpointStatus.WHOLE
    saves = [Checkpoint(f"checkpoint-{n}", n, whole, spoiled=n > 80) for n in (40, 90)]
    run.write("save_checkpoints", run.id, saves)
    run.write("add_events", run.id, [RunEvent(EventKind.RESTART, 2, 20, None, {})])
    run.fire(step=80)

    page.goto(f"{url}/#/runs/{run.id}")

    loss = Chart(page, "Loss")
    marked = "plot.data.slice(1).map(trace => trace.x)"
    loss.wait_until(lambda chart: chart.read(marked) == [[90], [40], [20], [80]])
    assert loss.shaded() == [[80, 100]]
    expect(page.get_by_role("row", name="checkpoint-40")).to_contain_text("Last good")
    expect(page.get_by_role("row", name="checkpoint-90")).to_contain_text("Spoiled")
    expect(page.get_by_title("Logged as 0.0")).to_have_text("NaN")
    page.get_by_role("button", name="Show in charts").click()
    loss.wait_until(lambda chart: 60 < chart.range()[0] < 80 < chart.range()[1] < 100)

    page.goto(f"{url}/#/compare/{run.id}")
    expect(page.get_by_role("table").get_by_title("Logged as 0.0")).to_have_text("NaN")


def test_a_run_with_no_steps_is_drawn_against_the_logs_own_time(page, database, url):
    run = MadeUpRun(database)
    falls = {NOON + 3600 * hour: 4096.0 / 2**hour for hour in range(5)}
    records = [Record({"loss_scale": v}, None, 1, 1, Fidelity.PRINTED, t) for t, v in falls.items()]
    events = [
        RunEvent(EventKind.OVERFLOW, 1, None, t, {"scale_after": v}) for t, v in falls.items()
    ]
    run.write("add_rows", run.id, list(as_rows(records)))
    run.write("add_events", run.id, events)

    page.goto(f"{url}/#/runs/{run.id}")

    scale = Chart(page, "Loss scale")
    assert scale.xs()[0] == "2026-03-10T12:00:00.000"
    scale.wait_until(lambda chart: chart.read("plot.data[1]?.y") == list(falls.values()))
    expect(scale.card.locator(".ytick text")).to_have_text(
        ["4,096", "2,048", "1,024", "512", "256"]
    )
    scale.drag(0.4, 0.7)
    scale.wait_until(lambda chart: len(chart.xs()) == 3)
    assert [end[:13] for end in scale.range()] == ["2026-03-10T13", "2026-03-10T14"]


def test_ticked_runs_are_overlaid(page, database, url):
    for name, rate in (("low", 1e-5), ("high", 3e-4)):
        run = MadeUpRun(database, name, config=RunConfig(learning_rate=rate, save_steps=5))
        run.log({step: {"loss": float(len(name))} for step in (1, 2)})
    page.goto(url)

    page.get_by_label("Compare low").check()
    page.get_by_label("Compare high").check()
    page.get_by_role("link", name="Compare 2 runs").click()

    loss = Chart(page, "Loss")
    assert loss.read("plot.data.map(trace => trace.y)") == [[3, 3], [4, 4]]
    differences = page.get_by_role("region", name="Settings that differ")
    expect(differences.locator("tbody td")).to_have_text(["1e-5", "3e-4"])
    page.get_by_label("Show low").uncheck()
    page.reload()
    loss.wait_until(lambda chart: chart.read("plot.data.map(trace => trace.y)") == [[4, 4]])


def test_one_metric_among_hundreds_is_found_without_loading_the_rest(page, database, url):
    run = MadeUpRun(database)
    run.log({1: {f"layer/{n}": float(n) for n in range(300)}})
    asked = set()
    page.on("request", lambda request: "/metrics/" in request.url and asked.add(request.url))

    page.goto(f"{url}/#/runs/{run.id}")
    page.get_by_label("Find a metric").fill("layer/299")

    assert Chart(page, "layer/299").read("plot.data[0].y") == [299]
    assert len(asked) < 12


def test_the_view_outlasts_a_reload_and_a_visit_elsewhere(page, database, url):
    page.goto(f"{url}/#/runs/{long_run(database, steps=1000).id}")
    loss = Chart(page, "Loss")
    loss.drag(0.3, 0.6)
    page.get_by_label("Smoothing").fill("0.8")
    loss.card.get_by_role("button", name="log").click()

    def view(chart):
        return chart.read("[plot.layout.xaxis.range, plot.layout.yaxis.type, plot.data.length]")

    loss.wait_until(lambda chart: view(chart)[1:] == ["log", 2])
    chosen = view(loss)
    assert 200 < chosen[0][0] < chosen[0][1] < 700
    page.get_by_role("link", name="Alerts").click()
    page.go_back()
    loss.wait_until(lambda chart: view(chart) == chosen)
    page.reload()
    loss.wait_until(lambda chart: view(chart) == chosen)
    expect(page.get_by_label("Smoothing")).to_have_value("0.8")
    loss.frame.dblclick()
    loss.wait_until(lambda chart: chart.range()[0] <= 1)
    assert page.url.endswith("?smooth=0.8&scale.loss=log")


def test_a_rolled_back_run_shows_its_live_attempt_and_the_abandoned_steps_apart(
    page, database, url
):
    run = MadeUpRun(database)
    run.log({step: {"loss": 2.0 if step < 80 else 0.0} for step in range(1, 101)})
    run.fire(step=80)
    run.resume(50)
    run.log({step: {"loss": 1.5} for step in range(51, 71)})
    run.resolve()

    page.goto(f"{url}/#/runs/{run.id}")

    loss = Chart(page, "Loss")
    kept, abandoned, restart = loss.read("plot.data.slice(0, 3).map(trace => trace.x)")
    assert (kept, abandoned, restart) == (list(range(1, 71)), list(range(51, 101)), [50])
    expect(loss.card.locator(".reading")).to_have_text("1.5")
    expect(page.locator(".legend")).to_contain_text("Abandoned steps")
    expect(page.locator(".legend")).not_to_contain_text("NaN")


def test_a_compared_run_with_no_steps_is_drawn_or_explained(page, database, url):
    MadeUpRun(database, "stepped").log({10: {"loss": 2.0}, 20: {"loss": 1.0}})
    bare, _ = MadeUpRun(database, "bare"), MadeUpRun(database, "silent")
    records = [Record({"loss": value}, None, 1, 1, Fidelity.PRINTED) for value in (4.0, 3.0)]
    bare.write("add_rows", bare.id, list(as_rows(records)))

    page.goto(f"{url}/#/compare/1,2,3")

    loss = Chart(page, "Loss")
    expect(page.get_by_role("main")).to_contain_text("silent: No curves")
    expect(loss.card).to_contain_text("Not drawn, for lack of steps: bare")
    page.get_by_role("button", name="Draw by reading").click()
    loss.wait_until(lambda chart: chart.read("plot.data.map(t => t.y)") == [[2, 1], [4, 3]])


def test_small_values_are_drawn_in_their_place_with_whole_labels(phone, database, url):
    run = MadeUpRun(database)
    run.log({n: {"loss": 8.505e-5 + n * 1e-11, "learning_rate": 1e-4} for n in range(1, 100)})
    phone.goto(f"{url}/#/runs/{run.id}")
    loss, rate = Chart(phone, "Loss"), Chart(phone, "Learning rate")

    loss.xs()
    labels = loss.card.locator(".ytick text").all()
    assert len({label.text_content() for label in labels}) == len(labels) > 2
    assert min(label.bounding_box()["x"] for label in labels) >= loss.frame.bounding_box()["x"]
    rate.frame.scroll_into_view_if_needed()
    expect(rate.card.locator(".ytick text")).to_have_text(["0", "1e-4"])

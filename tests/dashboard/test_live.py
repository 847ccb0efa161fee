"""From a log on disk, through `trainmon watch`, to the page."""

import json
import os
import time

from playwright.sync_api import expect

from tests.support.charts import Chart
from tests.support.daemon import Daemon

MARKUP = "<img src=x onerror=alert(1)><b>bold"


def test_a_newcomer_sees_a_run_appear_and_grow(page, daemon, job):
    page.goto(daemon.url)
    expect(page.get_by_role("main")).to_contain_text("trainmon watch path/to/job")

    log = job("sft-7b")
    log.steps(1, 20)
    page.get_by_role("link", name="sft-7b").click()
    loss = Chart(page, "Loss")
    loss.wait_until(lambda chart: chart.xs() == list(range(1, 21)))

    log.steps(21, 40)
    loss.wait_until(lambda chart: chart.xs() == list(range(1, 41)))
    expect(page.get_by_role("region", name="Log", exact=True)).to_contain_text(
        "step 40 | loss 2.96"
    )
    assert loss.range()[1] >= 40


def test_a_nan_is_shaded_then_acknowledged_and_silenced(page, daemon, job):
    log = job("sweep[1]")
    log.steps(1, 30)
    page.goto(f"{daemon.url}/#/runs/{daemon.wait_for_run()['id']}")
    log.steps(31, 40, loss="nan")

    alert = page.get_by_role("article", name="NaN")
    expect(alert).to_contain_text("step 31 | loss nan")
    Chart(page, "Loss").wait_until(lambda chart: chart.shaded() == [[31, 40]])

    alert.get_by_role("button", name="Acknowledge").click()
    expect(alert).to_contain_text("Acknowledged just now")
    assert daemon.wait_for_alert("nan")["acked_at"]

    alert.get_by_role("button", name="Silence").click()
    page.get_by_label("Comment").fill("on it")
    page.get_by_role("dialog").get_by_role("button", name="Silence").click()
    expect(page.locator(".silence")).to_contain_text("on it")
    [silence] = daemon.get("/api/v1/silences", run="sweep[1]")["silences"]
    assert silence["kind"] == "nan"
    assert daemon.get("/api/v1/silences", run="sweep1")["silences"] == []

    page.get_by_role("link", name="Alerts").click()
    expect(page.get_by_role("heading", name="sweep[1]: NaN")).to_be_visible()
    page.get_by_role("button", name="End silence").click()
    expect(page.locator(".silence")).to_have_count(0)
    assert daemon.get("/api/v1/silences")["silences"] == []


def test_markup_in_a_name_a_metric_or_a_log_line_stays_text(page, daemon, job, tmp_path):
    log = job(MARKUP)
    metric = f"reward/{MARKUP}"
    rows = (json.dumps({"step": step, "loss": 2.0, metric: step / 2}) for step in range(1, 11))
    (tmp_path / "jobs" / MARKUP / "metrics.jsonl").write_text("\n".join(rows) + "\n")
    log.steps(1, 10)
    log.print(f"step 11 | loss nan | lr 0.001 | {MARKUP}", "step 12 | loss nan | lr 0.001")
    job("other").steps(1, 10)
    run = daemon.wait_for_run(lambda run: run["alerts"] and metric in run["metrics"])
    other = daemon.wait_for_run(lambda run: run["name"] == "other")

    def assert_no_elements_were_made():
        assert page.locator("main img, main b, main tspan[style*=bold]").count() == 0

    page.goto(daemon.url)
    page.get_by_role("link", name=MARKUP).wait_for()
    assert_no_elements_were_made()

    page.goto(f"{daemon.url}/#/runs/{run['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_label("Evidence")).to_contain_text(MARKUP)
    expect(page.get_by_role("region", name="Log", exact=True)).to_contain_text(MARKUP)
    chart = Chart(page, metric)
    assert chart.xs() == list(range(1, 11))
    chart.frame.hover()
    expect(chart.card.locator(".tooltip")).to_contain_text(metric)
    assert_no_elements_were_made()

    page.goto(f"{daemon.url}/#/compare/{run['id']},{other['id']}")
    page.get_by_role("heading", name="Compare runs").wait_for()
    chart = Chart(page, "Loss")
    chart.xs()
    chart.frame.hover()
    expect(chart.card.locator(".tooltip")).to_contain_text(MARKUP)
    assert_no_elements_were_made()


def test_a_lost_daemon_is_announced_and_its_restart_moves_no_run(page, daemon, job, tmp_path):
    log = job("sft-7b")
    log.steps(1, 20)
    job(".staged/old").steps(1, 20)
    os.utime(tmp_path / "jobs/.staged/old/train.log", (time.time() - 3.5 * 86400,) * 2)
    (tmp_path / "jobs/.staged/old").rename(tmp_path / "jobs/old")
    page.goto(daemon.url)
    row, old = (page.locator("tr", has=page.get_by_label(n, exact=True)) for n in ("sft-7b", "old"))
    expect(row).to_contain_text("2.98")
    expect(old).to_contain_text("3d ago")

    assert daemon.stop() == 0
    expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
    log.steps(21, 50)

    port = daemon.url.rpartition(":")[2]
    with Daemon("watch", tmp_path / "jobs", "--port", port, state=tmp_path / "state"):
        expect(row).to_contain_text("2.95")
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(old).to_contain_text("3d ago")


def test_the_token_is_asked_for_once_and_the_link_still_leads_to_its_run(page, job, tmp_path):
    log = job("sft-7b")
    log.steps(1, 20)
    with Daemon("watch", tmp_path / "jobs", state=tmp_path / "state", token="open-up") as daemon:
        page.goto(f"{daemon.url}/#/runs/{daemon.wait_for_run()['id']}")
        for token in ("wrong", "open-up"):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            if token == "wrong":
                expect(page.get_by_text("That token was refused.")).to_be_visible()
        expect(page.get_by_role("heading", level=1)).to_have_text("sft-7b")

        page.reload()
        expect(page.locator("#connection")).to_have_text("Live")
        log.steps(21, 25)
        Chart(page, "Loss").wait_until(lambda chart: chart.xs()[-1] == 25)

        other_tab = page.context.new_page()
        other_tab.goto(daemon.url)
        other_tab.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.reload()
        expect(page.get_by_label("Token")).to_be_visible()


def test_a_comparison_shows_every_setting_that_differs_and_no_secret(page, daemon, job, tmp_path):
    for name, model, seed in (("a", "llama", 1), ("b", "qwen", 2)):
        job(name).steps(1, 5)
        config = {"model": model, "seed": seed, "data": {"batch_size": 8 * seed, "workers": 4}}
        config |= {"learning_rate": 0.001, "hub_token": f"hf_{model * 9}"}
        (tmp_path / "jobs" / name / "config.json").write_text(json.dumps(config))
    first, second = (daemon.wait_for_run(lambda run, n=n: run["name"] == n)["id"] for n in "ab")

    page.goto(f"{daemon.url}/#/compare/{first},{second}")

    cells = page.get_by_role("region", name="Settings that differ").locator("tbody :is(th, td)")
    expect(cells).to_have_text(
        ["data.batch_size", "8", "16", "model", "llama", "qwen", "seed", "1", "2"]
    )
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.get_by_role("row", name="hub_token").get_by_role("cell")).to_have_text("***")

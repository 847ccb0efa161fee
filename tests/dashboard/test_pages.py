import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from monitor.model.alerts import Culprit, Kind, Severity
from monitor.model.files import Note
from monitor.model.run import Status
from tests.support.charts import Chart
from tests.support.made_up import MadeUpRun
from tests.support.served import client_of


def names(page):
    return page.locator("td.name a")


def test_trouble_comes_first_and_a_filter_outlasts_a_visit(page, database, serve):
    MadeUpRun(database, "nan").fire(Kind.NAN)
    MadeUpRun(database, "slow").fire(Kind.SLOWDOWN, Severity.WARNING)
    MadeUpRun(database, "run-10", notes=(Note("no_steps", "No step was read."),))
    MadeUpRun(database, "run-9", status=Status.FINISHED).log({1: {"loss": 2.0}})
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(serve().url)

    expect(names(page)).to_have_text(["nan", "slow", "run-10", "run-9"])
    expect(page.get_by_role("row", name="run-10")).to_contain_text("No steps read")
    expect(page.get_by_role("img", name="Loss so far")).to_have_count(1)
    assert not any("plotly" in url for url in asked)
    page.get_by_role("button", name="Trouble").click()
    expect(names(page)).to_have_text(["nan", "slow"])

    page.get_by_role("button", name="All").click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_label("Filter runs").press_sequentially("RUN-")
    expect(names(page)).to_have_text(["run-9", "run-10"])
    page.get_by_role("link", name="run-10").click()
    expect(page.get_by_role("main")).to_contain_text("No step was read.")
    page.go_back()
    expect(names(page)).to_have_text(["run-9", "run-10"])


def test_a_long_list_is_paged_and_keeps_the_focus_as_it_reorders(page, database, serve):
    runs = [MadeUpRun(database, f"run-{number}") for number in range(60)]
    page.goto(serve().url)
    expect(names(page)).to_have_count(50)
    link = page.get_by_role("link", name="run-30")
    link.focus()

    runs[30].fire()

    expect(names(page).first).to_have_text("run-30")
    expect(link).to_be_focused()
    page.get_by_role("button", name="Next").click()
    expect(names(page)).to_have_text([f"run-{number}" for number in range(9, -1, -1)])


def test_it_works_under_a_path_prefix(page, database, serve):
    run = MadeUpRun(database)
    run.log({1: {"loss": 2.0}})
    base = serve(public_url="https://hub.example/user/proxy/8765").url + "/user/proxy/8765"
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    page.goto(f"{base}#/runs/{run.id}")
    expect(page.locator("#connection")).to_have_text("Live")
    run.log({2: {"loss": 1.0}})

    Chart(page, "Loss").wait_until(lambda chart: chart.xs() == [1, 2])
    assert [url for url in asked if not url.startswith(base)] == []


def test_a_link_to_no_run_says_so(page, serve):
    page.goto(f"{serve().url}/#/runs/7")

    expect(page.get_by_role("main")).to_contain_text("There is no run 7.")


def test_the_theme_follows_the_system_until_it_is_switched(page, database, serve):
    MadeUpRun(database).log({1: {"loss": 2.0}})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{serve().url}/#/runs/1")
    root, loss = page.locator("html"), Chart(page, "Loss")
    expect(root).to_have_css("color-scheme", "dark")
    dark_grid = loss.read("plot.layout.yaxis.gridcolor")

    page.get_by_role("button", name="Switch between light and dark").click()

    loss.wait_until(lambda chart: chart.read("plot.layout.yaxis.gridcolor") != dark_grid)
    page.reload()
    expect(root).to_have_css("color-scheme", "light")


def test_no_page_is_wider_than_a_phone(page, database, serve):
    for name in ("a" * 120, "b"):
        run = MadeUpRun(database, name, total_steps=10**9, last_good_checkpoint="c" * 80)
        run.log({10**8: {"loss": 2.0, "m" * 200: 1.0}})
        run.fire(evidence=("wide " * 80,))
    url = serve().url
    page.set_viewport_size({"width": 360, "height": 740})

    for address, drawn in {
        "": ".sparkline",
        "runs/1": ".scatterlayer .trace",
        "alerts": ".incident h3 a",
        "compare/1,2": ".compared",
    }.items():
        page.goto(f"{url}/#/{address}")
        page.locator(drawn).first.wait_for(state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address


@pytest.fixture
def other_origin(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_on_another_origin_can_neither_read_nor_change(page, database, serve, other_origin):
    MadeUpRun(database).fire()
    server = serve()
    attempts = """async (url) => {
        const blindly = {method: "POST", mode: "no-cors"};
        await fetch(`${url}/api/v1/alerts/1/ack`, blindly).catch(() => {});
        return fetch(`${url}/api/v1/runs`).then((answer) => answer.ok, () => false);
    }"""

    def outcome(origin):
        page.goto(origin)
        could_read = page.evaluate(attempts, server.url)
        return could_read, client_of(server).get("/api/v1/alerts/1").json()["acked_at"] is not None

    assert outcome(other_origin) == (False, False)
    assert outcome(server.url) == (True, True)


def test_another_users_daemon_says_so_and_asks_for_no_token(page, url):
    refusal = {"json": {"detail": "Ask for `--token`."}, "status": 401}
    owner = {"www-authenticate": 'Bearer realm="owner"'}
    page.route("**/api/v1/**", lambda route: route.fulfill(headers=owner, **refusal))

    page.goto(url)

    expect(page.get_by_role("main")).to_contain_text("Ask for --token.")
    expect(page.get_by_label("Token")).to_have_count(0)


def test_an_alert_says_who_is_to_blame(page, database, serve):
    MadeUpRun(database, "sft").fire(Kind.CRASH, culprit=Culprit(0, "gpu-17", "It is stopped."))
    page.goto(f"{serve().url}/#/alerts")
    expect(page.get_by_role("article")).to_contain_text("To blame: rank 0 (gpu-17). It is stopped.")

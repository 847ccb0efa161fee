"""Finding a run among many."""

import time
from math import nan

from playwright.sync_api import expect

from monitor.model.alerts import Kind, Severity
from monitor.model.config import RunConfig
from monitor.model.doubt import NO_LOSS
from monitor.model.events import Cause
from monitor.model.files import FileSkipped
from monitor.model.jobs import JobFacts
from monitor.model.run import Status
from monitor.store.alerts import silences
from tests.support.made_up import MadeUpRun

LOWEST_CONTRAST = """elements => {
    const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const luminance = (colour) => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return Math.min(...elements.flatMap((element) =>
        ["", "accent", "good", "warning", "critical", "resolved"].map((tone) => {
            element.className = `badge ${tone}`;
            const {color, backgroundColor} = getComputedStyle(element);
            const ratio = luminance(color) / luminance(backgroundColor);
            return Math.max(ratio, 1 / ratio);
        })));
}"""


def names(page):
    return page.locator("td.name a")


def test_nan_runs_come_last_by_loss_in_either_direction(page, database, url):
    for name, loss in {"hidden": 0.0, "nan": nan, "low": 1.0, "high": 2.0}.items():
        run = MadeUpRun(database, name)
        run.log({1: {"loss": loss}})
        if name == "hidden":
            run.fire(Kind.NAN)
    page.goto(url)

    for best_first in (["low", "high"], ["high", "low"]):
        page.get_by_role("button", name="Loss").click()
        expect(names(page)).to_have_text([*best_first, "nan", "hidden"])


def test_a_search_finds_what_the_rows_show(page, database, url):
    MadeUpRun(database, "a", status=Status.FAILED, cause=Cause.OUT_OF_MEMORY)
    MadeUpRun(database, "b", status=Status.FINISHED)
    MadeUpRun(database, "c", status=Status.UNFINISHED, notes=(NO_LOSS,))
    MadeUpRun(database, "d", status=Status.FAILED, cause=Cause.TIME_LIMIT).fire(Kind.CRASH)
    MadeUpRun(database, "e", status=Status.CANCELLED)
    MadeUpRun(database, "f").fire(Kind.RULE, subject="accuracy too low")
    page.goto(url)

    found = {"out of memory": "a", "finished": "b", "no loss": "c", "time limit": "d"}
    for text, name in (found | {"cancel": "e", "accuracy": "f", "/jobs/b/": "b"}).items():
        page.get_by_label("Filter runs").fill(text)
        expect(names(page)).to_have_text([name])
    page.get_by_label("Filter runs").fill("time limit")
    expect(page.locator(".state, .badge")).to_have_text(["Time limit"] * 2)


def test_a_sweep_is_grouped_and_told_apart_on_a_phone(phone, database, url):
    for rate, seed in ((1e-5, 1), (1e-5, 2), (2e-5, 1)):
        name = f"sweep/llama-8b-instruct-ultrachat-packed-lr_{rate}-warmup_100-seed_{seed}"
        MadeUpRun(database, name, config=RunConfig(learning_rate=rate, max_steps=9))
    MadeUpRun(database, "alone")
    phone.goto(url)

    labels = ["…llama…lr_2e-05…seed_1", "…llama…lr_1e-05…seed_2", "…llama…lr_1e-05…seed_1"]
    expect(names(phone)).to_have_text(["alone", *labels])
    expect(phone.locator("td.name small").nth(1)).to_have_text("learning_rate 2e-5")
    phone.locator(".section", has_text="jobs/sweep").get_by_role("link", name="Compare").tap()
    expect(names(phone)).to_have_text(labels[::-1])


def test_the_tasks_of_a_job_array_are_one_group_and_a_run_shows_its_job(page, database, url):
    for name, job in {"a": "41_0", "b": "42", "c": "41_1"}.items():
        MadeUpRun(database, name, job=JobFacts(id=job, nodes="gpu[01-02]", gpus=16))
    page.goto(url)

    expect(page.locator(".section strong, td.name a")).to_have_text(
        ["Job array 41", "c", "a", "Other runs", "b"]
    )
    page.get_by_role("link", name="c", exact=True).click()
    expect(page.locator(".title")).to_contain_text("job 41_1 · gpu[01-02] · 16 GPUs")


def test_back_returns_to_the_same_place_in_the_list(page, database, url):
    for number in range(40):
        MadeUpRun(database, f"run-{number}")
    page.goto(url)
    link = page.get_by_role("link", name="run-7")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()["y"]

    link.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("run-7")
    page.go_back()

    expect(link).to_be_in_viewport()
    assert link.bounding_box()["y"] == place


def test_what_trainmon_cannot_see_is_shown_and_every_badge_is_legible(page, database, serve):
    MadeUpRun(database, "blind", notes=(NO_LOSS,)).log({1: {"acc": 0.5}})
    MadeUpRun(database, "slow").fire(Kind.SLOWDOWN, Severity.WARNING)
    with database.write() as connection:
        now = time.time()
        silences.add(connection, run="slow", kind=None, until=now + 60, comment="", now=now)
    skipped = FileSkipped("/jobs/huge.json", "larger than the limit", trouble=True)
    page.goto(serve(unread=lambda: [skipped], problems=lambda: ["the disk is full"]).url)

    expect(page.locator(".badge")).to_have_text(["Slowdown", "Silenced", "No loss read"])
    expect(page.get_by_role("row", name="blind").locator(".state")).not_to_contain_class("good")
    expect(page.get_by_role("alert")).to_contain_text("the disk is full")
    page.get_by_text("Not watched").click()
    expect(page.get_by_role("listitem")).to_have_text("/jobs/huge.json larger than the limit")
    for _ in ("light", "dark"):
        assert page.locator(".badge").evaluate_all(LOWEST_CONTRAST) >= 4.5
        page.get_by_role("button", name="Switch between light and dark").click()

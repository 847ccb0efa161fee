"""Silencing and acknowledging, when the daemon is slow or says no."""

import time
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.support.daemon import eventually
from tests.support.made_up import MadeUpRun
from tests.support.served import client_of


def hold_posts(page, pattern):
    """The browser's POSTs wait in this list until the test lets them go on."""
    held = []
    page.route(pattern, lambda r: held.append(r) if r.request.method == "POST" else r.continue_())
    return held


def first_of(page, held):
    # Playwright runs the route's handler only while it is waiting for the browser.
    return eventually(lambda: page.evaluate("true") and held)[0]


def test_a_double_tap_makes_one_silence_of_any_length_and_kind(phone, database, serve):
    for name in ("sweep-1", "sweep-2", "other"):
        MadeUpRun(database, name)
    server, dialog = serve(), phone.get_by_role("dialog")
    held = hold_posts(phone, "**/silences")
    phone.goto(f"{server.url}/#/alerts")
    phone.get_by_role("button", name="New silence").tap()

    dialog.get_by_label("Runs").fill("swep")
    expect(dialog).to_contain_text("No run has such a name")
    dialog.get_by_label("Runs").fill("sweep-* ")
    expect(dialog).to_contain_text("Covers 2 runs")
    dialog.get_by_label("Kind").select_option("Stall")
    dialog.get_by_label("Duration").fill("2.5")
    button = dialog.get_by_role("button", name="Silence")
    button.tap()
    button.tap()
    expect(button).to_have_attribute("aria-busy", "true")
    first_of(phone, held).continue_()

    expect(phone.locator(".silence")).to_contain_text("Stall alerts of sweep-* are silenced")
    [silence] = client_of(server).get("/api/v1/silences").json()["silences"]
    seconds = datetime.fromisoformat(silence["until"]).timestamp() - time.time()
    assert (len(held), seconds) == (1, pytest.approx(2.5 * 3600, abs=120))
    phone.get_by_role("link", name="Runs").tap()
    expect(phone.locator(".badge")).to_have_text(["Stall silenced"] * 2)


def test_an_action_stays_pending_through_an_update_and_says_that_it_failed(page, database, url):
    run = MadeUpRun(database)
    run.fire()
    held = hold_posts(page, "**/ack")
    page.goto(f"{url}/#/runs/{run.id}")
    button = page.get_by_role("button", name="Acknowledge")

    button.click()
    run.update(step=1234)
    expect(page.locator(".figures")).to_contain_text("1,234")
    expect(button).to_have_attribute("aria-busy", "true")
    first_of(page, held).abort()

    expect(page.locator("#toast")).to_have_text("Acknowledge failed. The daemon does not answer.")
    expect(button).not_to_have_attribute("aria-busy", "true")

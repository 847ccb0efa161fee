"""From a spike or an incident to the lines of the log around it."""

import pytest
from playwright.sync_api import expect

from tests.support.charts import Chart


@pytest.fixture
def address(daemon, job):
    log = job("sft-7b")
    log.steps(1, 499)
    log.print("WARNING: skipped <b>bad</b> shard 17, password=hunter2hunter2")
    log.steps(500, 500, loss=9.5)
    log.steps(501, 900)
    log.steps(901, 910, loss="nan")
    return f"{daemon.url}/#/runs/{daemon.wait_for_alert('nan')['run_id']}"


def test_a_click_on_a_spike_opens_the_log_to_be_paged_searched_and_shared(page, address):
    page.goto(address)
    loss, lines = Chart(page, "Loss"), page.get_by_label("Log lines")
    marked = lines.locator("[aria-current]")

    loss.frame.click(position=loss.top_of(503))
    expect(marked).to_contain_text("step 500 | loss 9.5")
    expect(marked).to_be_in_viewport()
    page.reload()
    expect(marked).to_contain_text("step 500 | loss 9.5")

    page.get_by_role("button", name="Later").click()
    expect(lines.locator("div > div").first).to_contain_text("step 551 ")
    page.get_by_role("button", name="Earlier").click()
    expect(lines.locator("div > div").last).to_contain_text("step 550 ")

    page.get_by_label("Search the log").fill("SHARD")
    page.keyboard.press("Enter")
    lines.get_by_role("button").click()
    expect(marked).to_have_text("WARNING: skipped <b>bad</b> shard 17, password=***")

    page.get_by_role("article", name="NaN").get_by_role("button", name="Show in").click()
    expect(marked).to_contain_text("step 901 | loss nan")
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("heading", name="Latest log lines")).to_be_visible()


def test_a_tap_leaves_a_tooltip_that_leads_to_the_log(phone, address):
    phone.goto(address)
    loss = Chart(phone, "Loss")
    loss.frame.scroll_into_view_if_needed()
    tooltip = loss.card.locator(".tooltip")

    loss.frame.tap(position=loss.top_of(520))
    expect(tooltip).to_contain_text("Step 500")
    loss.card.get_by_role("heading").tap()
    expect(tooltip).to_be_hidden()
    loss.frame.tap(position=loss.top_of(520))
    tooltip.get_by_role("button").tap()

    marked = phone.get_by_label("Log lines").locator("[aria-current]")
    expect(marked).to_contain_text("step 500 | loss 9.5")
    expect(marked).to_be_in_viewport()
    assert phone.evaluate("document.documentElement.scrollWidth") == 360

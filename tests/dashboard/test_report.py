"""The report's page."""

import pytest
from playwright.sync_api import expect

from monitor.model.alerts import Kind
from tests.support.night import a_night


@pytest.mark.parametrize("device", ["page", "phone"])
def test_the_night_is_told_and_follows_the_alerts(request, device, database, url):
    page, dpo = request.getfixturevalue(device), a_night(database)
    page.goto(url)
    page.get_by_role("link", name="Report").click()
    needs_you = page.get_by_role("region", name="Needs you")
    time_spent = page.get_by_role("region", name="Where the time went")
    expect(needs_you).to_contain_text("<b>dpo</b>")
    expect(needs_you).to_contain_text("The job crashed at step 4200.")
    expect(time_spent).to_contain_text("40 GPU-hours lost")
    expect(page.get_by_role("region", name="Hosts blamed")).to_contain_text("2 failures")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]

    page.get_by_role("button", name="7 days").click()
    expect(time_spent).to_contain_text("440 GPU-hours lost")
    page.reload()
    expect(time_spent).to_contain_text("440 GPU-hours lost")
    dpo.resolve(Kind.CRASH)
    expect(needs_you).to_have_count(0)
    page.get_by_role("link", name="pretrain").click()
    expect(time_spent).to_contain_text("Waiting between attempts")

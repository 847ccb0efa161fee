"""Debian's Chromium, driven by Playwright."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.daemon import PATIENCE, Daemon
from tests.support.served import database, serve  # noqa: F401

expect.set_options(timeout=PATIENCE * 1000)


# Not for the session: Playwright keeps an event loop running on this thread.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    yield from _checked_page(browser, viewport={"width": 1280, "height": 1000})


@pytest.fixture
def phone(browser):
    size = {"width": 360, "height": 740}
    yield from _checked_page(browser, viewport=size, has_touch=True, is_mobile=True)


def _checked_page(browser, **device):
    """Any test fails if the page throws, breaks its content policy or asks another host."""
    context = browser.new_context(**device)
    context.set_default_timeout(PATIENCE * 1000)
    opened = context.new_page()
    problems = []

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    def check_console(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    opened.on("pageerror", lambda error: problems.append(error.stack))
    opened.on("request", check_request)
    opened.on("console", check_console)
    yield opened
    context.close()
    assert problems == []


class Log:
    def __init__(self, path):
        self._path = path
        path.parent.mkdir(parents=True)

    def print(self, *lines):
        with self._path.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def steps(self, first, last, loss=None):
        self.print(
            *(
                f"step {step} | loss {loss or round(3 - step / 1000, 3)} | lr 0.001"
                for step in range(first, last + 1)
            )
        )


@pytest.fixture
def job(tmp_path):
    """Starts the log of a job with this name, in the watched folder."""
    return lambda name: Log(tmp_path / "jobs" / name / "train.log")


@pytest.fixture
def url(serve):  # noqa: F811
    return serve().url


@pytest.fixture
def daemon(tmp_path):
    with Daemon("watch", tmp_path / "jobs", state=tmp_path / "state") as running:
        yield running

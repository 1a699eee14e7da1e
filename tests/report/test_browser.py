"""The report in headless Chromium."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelsight import count, write_report

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

ODD = """-<img src=x onerror="document.title=1"><!--<script> it's $(echo a) `b` \\ {{7*7}} é"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture
def show(browser):
    """Opens a run's report. Any error, or any request for another file, fails the test."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))

    def open_report(out):
        page.goto(write_report(out).as_uri())
        return page

    yield open_report
    context.close()
    assert not trouble


def drag(page, start, end):
    """Between two points of the 400 x 200 scene."""
    page.locator("#overlay").scroll_into_view_if_needed()
    box = page.locator("#overlay").bounding_box()
    for (x, y), press in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(box["x"] + box["width"] * x / 400, box["y"] + box["height"] * y / 200, steps=2)
        press()


def test_lines_are_drawn_moved_named_and_deleted(make_run, show):
    page = show(make_run())
    drag(page, (50, 50), (50, 50))
    assert page.locator("#lines li").count() == 0 and page.is_hidden("#copy")
    drag(page, (100, 20), (100, 120))
    drag(page, (300, 20), (300, 120))
    drag(page, (100, 90), (120, 95))
    drag(page, (300, 120), (310, 250))
    lines = "--line 'Line 1:120,25,120,125' --line 'Line 2:300,20,310,200'"
    assert page.text_content("#command").endswith(lines)
    page.locator("#lines .name").last.fill("Line 1")
    assert "same name" in page.text_content("#problem") and page.is_hidden("#copy")
    page.get_by_role("button", name="Delete").first.click()
    page.get_by_label("x2").fill("300")
    assert page.text_content("#command").endswith("out --line 'Line 1:300,20,300,200'")


def test_the_copied_command_runs_and_text_stays_text(make_run, show):
    out, old_name = make_run(label=f"</script>{ODD}", name=ODD), f"</script>{ODD}: 1,2"
    points = [(0, 0, 0, 0), (400, 0, 40, 0), (400, 200, 40, -20.5), (0, 200, 0, -20.5)]
    count(
        out,
        f"{old_name}:300,0,300,200",
        interval="5s",
        start_time="2026-05-04 07:30",
        fps=4,
        ground_points=points,
    )
    before = json.loads((out / "counting.json").read_text())
    page = show(out)
    drag(page, (100, 20), (100, 120))
    page.locator("#lines .name").last.fill(ODD)
    page.click("#copy")
    playwright.expect(page.locator("#copy")).to_have_text("Copied")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    copied = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(["sh", "-c", copied], check=True, env=os.environ | {"PATH": path})

    before["lines"].append({"name": ODD, "x1": 100, "y1": 20, "x2": 100, "y2": 120})
    assert json.loads((out / "counting.json").read_text()) == before
    page.reload()
    assert page.title() == f"Traffic report: {ODD}.mp4"
    assert page.locator(".tile").all_text_contents()[:2] == [f"5counted at {old_name}", f"6counted at {ODD}"]
    assert page.locator("#overlay text").all_text_contents() == [old_name, ODD]
    assert page.locator("#counts th").nth(2).text_content() == f"</script>{ODD}"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_page_fits_a_phone_and_prints_without_the_tool(make_run, show):
    out = make_run(name="a" * 120)
    count(out, ["west:100,0,100,200", "east:300,0,300,200"], interval="0.5s", ground_resolution=0.1)
    page = show(out)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    last_interval = page.locator("#over-time tr").last
    assert not last_interval.evaluate("row => row.checkVisibility()")
    page.emulate_media(media="print")
    assert last_interval.evaluate("row => row.checkVisibility()")
    assert page.is_hidden("#copy") and page.locator("#overlay text").first.is_visible()


def test_a_run_without_a_readable_frame_opens(make_run, show):
    assert show(make_run(3, broken=range(3))).locator("#left-out tr").count() == 3

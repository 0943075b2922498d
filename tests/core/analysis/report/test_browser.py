"""The report as headless Chromium shows it."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from plait.analysis import report

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser(needs):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(program, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.mark.parametrize("kind", ["run", "study"])
def test_it_opens_offline_and_text_stays_text(browser, marked_run, study, markup, kind):
    file = marked_run / "report.html" if kind == "run" else report.write(study.folder)
    page, events, requests = browser.new_page(offline=True), [], []
    for name in ("console", "pageerror", "dialog"):
        page.on(name, lambda event: events.append(event))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())

    assert page.locator("h1").inner_text() == ("<b>run" if kind == "run" else markup)
    assert markup in "".join(page.locator("#samples .input").all_inner_texts())
    assert "我爱你" in "".join(page.locator("#attention text").all_text_contents())
    assert page.locator("script, img").count() == 0
    for figure in ("#curves .chart", "#lengths .chart", "#attention .cells"):
        assert page.locator(figure).first.bounding_box()["width"] > 50

    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert (events, requests) == ([], [file.as_uri()])


def test_intervals_are_drawn_to_scale(browser, study):
    page = browser.new_page(offline=True)
    page.goto(report.write(study.folder).as_uri())

    def centres(selector):
        boxes = [each.bounding_box() for each in page.locator(f".intervals {selector}").all()]
        return [box["x"] + box["width"] / 2 for box in boxes]

    zero, dots = centres(".zero")[0], centres("circle")
    unit = (dots[0] - zero) / 3
    assert unit > 20
    assert [(dot - zero) / unit for dot in dots] == pytest.approx([3, -2, 1.1], abs=0.02)
    assert centres(".interval") == pytest.approx(dots, abs=1)
    assert centres(".sure") == dots[:2]

"""The built site, in Chromium. `make test-site` builds it first, and without a build these tests skip."""

import pytest
from helpers import ROOT, wait_until

SITE = ROOT / "_docs"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("site"),
    pytest.mark.skipif(not SITE.exists(), reason="not built"),
]


def visit(browser, page, width=1280):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((SITE / page).as_uri())
    wait_until(lambda: not each(browser, "pre.mermaid", "true"), 20)
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def each(browser, selector, expression):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
    )


@pytest.mark.parametrize(
    ("phrase", "page"),
    [
        ("export to ONNX", "guides/own_images"),
        ("train on a CSV file", "guides/layouts"),
        ("resume training", "guides/paper_scale"),
        ("TAB", "layers/tab"),
        ("catastrophic forgetting", "course/forgetting"),
        ("remove a class", "guides/a_year"),
        ("which method should I choose", "guides/choosing"),
        ("run on Slurm", "guides/paper_scale"),
        ("herding", "retention/herding"),
        ("DualPro", "methods/tuned/dualprompt"),
    ],
)
def test_an_everyday_phrase_finds_its_page_among_the_first_three(browser, phrase, page):
    visit(browser, "index.html")
    browser.find_element("css selector", ".aa-DetachedSearchButton").click()
    wait_until(lambda: browser.find_elements("css selector", ".aa-Input"), 10)
    browser.find_element("css selector", ".aa-Input").click()
    browser.execute_cdp_cmd("Input.insertText", {"text": phrase})
    wait_until(lambda: each(browser, ".aa-List a[href*='.html']", "e.href"), 20)
    pages = dict.fromkeys(link.split(".html")[0] for link in each(browser, ".aa-List a[href*='.html']", "e.href"))
    assert (SITE / page).as_uri() in list(pages)[:3]


def test_next_leads_from_the_first_page_through_the_course_to_the_guides(browser):
    course = [f"course/{chapter.stem[3:]}.html" for chapter in sorted((ROOT / "nbs/course").glob("*.ipynb"))]
    visit(browser, "index.html")
    for page in ["reading.html", *course, "guides/first_run.html"]:
        assert each(browser, ".nav-page-next a", "e.href") == [(SITE / page).as_uri()]
        visit(browser, page)


def test_the_sidebar_ends_with_the_internals_folded(browser):
    visit(browser, "index.html")
    parts = each(browser, ".sidebar-menu-container > ul > li", "e.querySelector('.menu-text').textContent")
    assert parts == ["Start", "Course", "Guides", "Methods", "Results", "Reference", "Internals"]
    assert not any(each(browser, ".sidebar-menu-container > ul > li:last-child li", "e.checkVisibility()"))


BREAKS = "/^[A-Za-z]+$/.test(e.textContent) && e.getClientRects().length > 1"
SQUEEZED = "e.textContent.length > 120 && e.offsetWidth < 200"
SCROLLS = "e.scrollWidth > e.clientWidth + 2 && ['auto', 'scroll'].includes(getComputedStyle(e).overflowX)"


def test_every_page_fits_a_laptop_and_can_be_read_on_a_phone(browser):
    faults = []
    for page in sorted(file.relative_to(SITE).as_posix() for file in SITE.rglob("*.html")):
        visit(browser, page)
        found = {"code scrolls on a laptop": each(browser, "main div.sourceCode, main pre", SCROLLS)}
        found["a table scrolls on a laptop"] = each(browser, "main table", SCROLLS)
        found["a link is broken inside a word"] = each(browser, "main td a", BREAKS)
        visit(browser, page, width=390)
        found |= {
            "the page is wider than a phone": each(browser, "html", "e.scrollWidth > e.clientWidth"),
            "a figure is too small": each(browser, "main img", "e.width < 0.5 * Math.min(e.naturalWidth, 660)"),
            "a sentence is squeezed into a narrow cell": each(browser, "main td", SQUEEZED),
            "something is cut with no cue": each(browser, "main *", f"{SCROLLS} && !e.matches(':has(+ .scroll-cue)')"),
            "an underbrace, which does not stretch": each(browser, "main mo", "/[⏟⏞]/.test(e.textContent)"),
        }
        faults += [f"{page}: {fault}" for fault, flags in found.items() if any(flags)]
    assert faults == []

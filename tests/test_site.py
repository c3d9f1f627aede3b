"""The built site, in Chromium. `make test-site` builds it first, and without a build these tests skip."""

import re

import pytest
from helpers import ROOT, wait_until

from vitcl.book.settings import methods_with

SITE = ROOT / "_docs"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("site"),
    pytest.mark.skipif(not SITE.exists(), reason="not built"),
]


def visit(browser, page, width=1280):
    screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(f"{SITE.as_uri()}/{page}")
    wait_until(lambda: not each(browser, "pre.mermaid", "true"), 20)
    browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def each(browser, selector, expression):
    return browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
    )


def search(browser, phrase):
    """The links that the search offers."""
    visit(browser, "index.html")
    browser.find_element("css selector", ".aa-DetachedSearchButton").click()
    wait_until(lambda: browser.find_elements("css selector", ".aa-Input"), 10)
    browser.find_element("css selector", ".aa-Input").click()
    browser.execute_cdp_cmd("Input.insertText", {"text": phrase})
    return wait_until(lambda: each(browser, ".aa-List a[href*='.html']", "e.href"), 20)


@pytest.mark.parametrize(
    ("phrase", "page"),
    [
        ("export to ONNX", "guides/serving"),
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
    pages = dict.fromkeys(link.split(".html")[0] for link in search(browser, phrase))
    assert (SITE / page).as_uri() in list(pages)[:3]


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("LPA", "layers/lpa.html"),
        ("gpsa", "layers/gpsa.html"),
        ("memory", "reference/settings.html#memory"),
        ("image_size", "reference/settings.html#image_size"),
        ("vitcl.run", "reference/api.html#run"),
        ("vitcl run", "reference/commands.html#vitcl-run"),
        ("rebuild", "reference/commands.html#vitcl-rebuild"),
        ("Learner", "reference/api.html#learner"),
        ("install", "index.html#install"),
    ],
)
def test_a_name_finds_its_own_entry_first(browser, name, entry):
    assert re.sub(r"\?[^#]*", "", search(browser, name)[0]) == f"{SITE.as_uri()}/{entry}"


def test_every_setting_finds_its_own_entry_first(browser):
    search(browser, "memory")  # which loads the index
    firsts = browser.execute_script(
        "const index = new RankedIndex(); searchIndex.forEach((entry) => index.add(entry));"
        "return arguments[0].map((key) => index.search(key, {limit: 1})[0].item.href)",
        keys := list(methods_with()),
    )
    assert [link.removeprefix("reference/settings.html#").removesuffix("-1") for link in firsts] == keys


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("link", ["settings.html#memory", "api.html#learner", "commands.html#vitcl-predict"])
def test_a_reference_page_has_its_contents_and_a_link_shows_its_heading(browser, link, width):
    visit(browser, "index.html")
    visit(browser, f"reference/{link}", width)
    anchor = link.partition("#")[2]
    assert each(browser, f"#TOC a[data-scroll-target='#{anchor}']", "true")
    top = f"document.querySelector('#{anchor} > :first-child').getBoundingClientRect().top"
    bar = "document.querySelector('#quarto-header').getBoundingClientRect().bottom"
    wait_until(lambda: browser.execute_script(f"return {top} >= Math.max(0, {bar}) - 1 && {top} < 300"), 10)


def test_the_menu_fits_a_phone_and_names_the_layers(browser):
    visit(browser, "layers/lpa.html", width=390)
    browser.find_element("css selector", ".quarto-btn-toggle").click()
    wait_until(lambda: each(browser, "#quarto-sidebar.show", "true"), 10)
    assert max(each(browser, "#quarto-sidebar, #quarto-sidebar a", "e.getBoundingClientRect().right")) <= 390
    titles = " ".join(each(browser, "#quarto-sidebar a", "e.checkVisibility() ? e.textContent : ''"))
    assert all(f"({name})" in titles for name in ("LPA", "GPSA", "TAB", "TSB"))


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
            "a large bracket, which needs a math font": each(browser, "main mo[minsize]", "true"),
            "an underbrace, which does not stretch": each(browser, "main mo", "/[⏟⏞]/.test(e.textContent)"),
        }
        faults += [f"{page}: {fault}" for fault, flags in found.items() if any(flags)]
    assert faults == []


def test_every_page_is_in_the_sidebar():
    pages = {*SITE.rglob("*.html")} - {*SITE.glob("executed/*-report.html")}
    assert len(pages) > 200 and [page for page in pages if "sidebar-link active" not in page.read_text("utf-8")] == []

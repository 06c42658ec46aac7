"""Both sites in a real browser that has no network."""

import threading

import pytest

import graphs
from inferpace.cells import Cell
from inferpace.commands.report import report
from inferpace.progress import Progress
from inferpace.report.html import to_html
from inferpace.report.pages import page_of
from inferpace.report.serving import server_for
from inferpace.suite.project import Project
from scripts.browser import chromium, find_chromium, watched_page
from scripts.histories import History

MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=1+1"
SLOW, DRIFTING = Cell(MARKUP, "opencv", "CPU"), Cell(FORMULA, "openvino", "CPU")


def planted(number, machine, cell, metric):
    if cell == SLOW and metric == "latency" and number >= 17 and machine == "lab":
        return 1.4
    if cell == DRIFTING and metric == "drift_max_abs" and number >= 22 and machine == "lab":
        return 5000
    return 2 if machine == MARKUP else 1


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    names = ["plain", MARKUP, FORMULA], ["openvino", "opencv"], ["lab", MARKUP]
    commits = History(30, *names, planted, noise=0.005).write(root)
    made = report(Project.load(root / "inferpace.toml"), None, Progress(), with_asv=True)
    return made, [commit[:8] for commit in commits]


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("there is no chromium on the PATH")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    troubles = []
    opened = watched_page(browser, troubles)
    yield opened
    assert not opened.locator("img[src=x]").count()
    opened.close()
    assert not troubles


def show(page, path):
    page.goto(path.as_uri())


def test_the_front_page_names_the_planted_faults_and_their_commits(site, page):
    made, commits = site
    show(page, made.folder / "index.html")
    drift, slowdown = page.locator(".concern").all_inner_texts()
    assert f"drifted {DRIFTING} on lab" in drift
    assert f"{commits[21]} → {commits[22]}" in drift
    assert f"suspected regression {SLOW} on lab" in slowdown
    assert made.alerts[1].ratio == pytest.approx(1.4, rel=0.01)
    assert f"inferpace continuous {commits[16]} {commits[17]} '--model={MARKUP}'" in slowdown


def test_filters_narrow_the_tables_and_charts_and_stay_in_the_address(site, page):
    show(page, site[0].folder / "index.html")
    page.select_option("[name=model]", FORMULA)
    page.select_option("[name=backend]", "opencv")
    page.select_option("[name=machine]", MARKUP)
    page.reload()
    assert page.locator(".concern:visible").count() == 0
    (card,) = page.locator(".run:visible").all()
    assert card.locator("tbody tr:visible a").all_inner_texts() == ["opencv CPU"]
    card.locator("figure").first.scroll_into_view_if_needed()
    card.locator(".legendtext").first.wait_for()
    assert card.locator("figure").first.locator(".legendtext").all_text_contents() == ["opencv CPU"]


def test_machines_are_set_against_the_chosen_one(site, page):
    show(page, site[0].folder / "index.html")
    row = page.locator("[data-metric=latency] tr[data-model=plain]").first
    for against, expected in (("lab", [0.5, 1]), (MARKUP, [1, 2])):
        page.select_option("[name=against]", against)
        shown = [float(text.rstrip("×")) for text in row.locator("b").all_text_contents()]
        assert shown == pytest.approx(expected, rel=0.05)


def test_a_cell_has_a_page_with_its_history_and_tolerance(site, page):
    made, _ = site
    show(page, made.folder / "index.html")
    page.locator(".concern a").first.click()
    assert page.url == (made.folder / page_of(DRIFTING)).as_uri()
    chart = page.locator("figure", has_text="Largest absolute error")
    chart.scroll_into_view_if_needed()
    chart.locator(".legendtext").first.wait_for()
    assert set(chart.locator(".legendtext").all_text_contents()) == {"lab", MARKUP, "tolerance"}
    assert "drifted" in chart.locator(".shape-label-text").all_text_contents()


def test_a_phone_needs_no_sideways_scrolling(site, page):
    page.set_viewport_size({"width": 375, "height": 800})
    for name in ("index.html", page_of(SLOW)):
        show(page, site[0].folder / name)
        assert page.evaluate("document.documentElement.scrollWidth") == 375


@pytest.mark.parametrize("served", [False, True])
def test_asvs_site_shows_the_same_faults_and_links_back(site, page, served):
    made, commits = site
    if made.asv.remark:
        pytest.skip(f"asv's site: {made.asv.remark}")
    with server_for(made.folder, 0) as server:
        assert server.server_address[0] == "127.0.0.1"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        top = f"http://127.0.0.1:{server.server_port}" if served else made.folder.as_uri()
        try:
            page.goto(f"{top}/index.html")
            page.click("text=asv's site")
            page.wait_for_selector(".benchmark-text >> text=Median latency")
            page.click("#nav-li-regressions a")
            rows = page.locator("#regressions-body tbody tr:visible")
            rows.first.wait_for()
            drift, slowdown = sorted(rows.all_inner_texts())  # asv sorts them a moment later.
            assert f"track_broken('{FORMULA}', 'openvino'" in drift and commits[22] in drift
            assert f"track_latency('{MARKUP}', 'opencv'" in slowdown and commits[17] in slowdown
            rows.filter(has_text="track_latency").locator("a").first.click()
            page.wait_for_selector("#main-graph canvas")
            page.locator("#graphdisplay-navigation .btn", has_text=MARKUP).first.hover()
            assert f"machine: {MARKUP}" in page.inner_text(".tooltip")
            page.click("#nav-li-summarylist a")
            page.wait_for_selector("#summarylist-body td")
            assert not page.locator("img[src=x]").count()
            page.click("text=inferpace report")
            page.wait_for_selector(".main-svg")  # Only now has it fetched all that it needs.
            assert page.url == f"{top}/index.html"
        finally:
            server.shutdown()


def test_a_real_run_gets_all_its_charts(work, page):
    work.single(graphs.dense(), top="backends = ['onnxruntime']")
    work.run(only=None, quick=True, requests="1,3", machine=MARKUP)
    show(page, work.report().folder / "index.html")
    assert "fastest" in page.inner_text(".run")
    assert "2 other settings" in page.inner_text(".run")
    load = page.locator("figure", has_text="Throughput")
    load.locator(".xtick").first.wait_for()
    assert {"1", "3"} <= set(load.locator(".xtick").all_text_contents())
    assert page.locator("figure").count() == 4


def test_a_comparison_is_one_page_with_each_ratio_against_its_threshold(work, page):
    work.write("m.onnx", graphs.dense())
    work.suite(f"backends = ['onnxruntime']\n[models.'{MARKUP}']\npath = 'm.onnx'")
    work.write("other.onnx", graphs.dense(seed=1))
    comparison = work.compare("other.onnx", MARKUP, only="latency,drift", budget=1)
    show(page, work.write("alone/page.html", to_html(comparison)))
    assert page.inner_text("h1") == "Failed: 1 cell got worse."
    assert f"drifted {MARKUP} / onnxruntime / CPU" in page.inner_text("h3")
    assert page.locator("tr", has_text="latency").locator("svg circle, svg rect").count() == 2
    assert not page.locator("script, link[rel=stylesheet]").count()

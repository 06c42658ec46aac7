"""Both sites in a real browser that has no network."""

import re
import shlex
import threading
from contextlib import chdir, contextmanager

import numpy as np
import pytest

import classifiers
import graphs
from conftest import Workspace
from inferpace.cells import Cell
from inferpace.commands.report import report
from inferpace.commands.sweep import sweep
from inferpace.errors import Status
from inferpace.plan.grid import Grid
from inferpace.plan.options import parse_options
from inferpace.progress import Progress
from inferpace.report.html import to_html
from inferpace.report.pages import page_of
from inferpace.report.serving import server_for
from inferpace.suite.project import Project
from scripted import Script, follow
from scripts.browser import chromium, find_chromium, watched_page
from scripts.histories import History

MARKUP, FORMULA, LONG = "<img src=x onerror=alert(1)>", "=1+1", "verylongname" * 8
SLOW, DRIFTING = Cell(MARKUP, "opencv", "CPU"), Cell(FORMULA, "openvino", "CPU")
# In one process, so that each report is made and the browser is started only once.
pytestmark = pytest.mark.xdist_group("pages")
PHONE = {"width": 390, "height": 800}


def planted(number, machine, cell, metric):
    if cell.model == MARKUP and metric == "latency" and number >= 17 and machine == "lab":
        return 1.4
    if cell == DRIFTING and metric == "drift_max_abs" and number >= 22 and machine == "lab":
        return 5000
    return 2 if machine == MARKUP else 1


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A made-up history with one slowdown and one drift, and its commits."""
    root = tmp_path_factory.mktemp("site")
    names = ["plain", MARKUP, FORMULA], ["openvino", "opencv"], ["lab", MARKUP]
    commits = History(30, *names, planted, noise=0.005).write(root)
    made = report(Project.load(root / "inferpace.toml"), None, Progress(), with_asv=True)
    return made, [commit[:8] for commit in commits]


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """The folder of a report with a crash, open questions, flipped items, a sweep and a gate."""
    work = Workspace(tmp_path_factory.mktemp("troubled").resolve())
    scripts = {
        (LONG, "opencv"): Script(Status.CRASHED),
        ("small", "opencv"): Script(Status.UNSUPPORTED),
        ("small", "openvino"): Script(compile=0.002),
    }
    with pytest.MonkeyPatch.context() as patch, chdir(work.root):
        follow(patch, lambda plan: scripts.get((plan.cell.model, plan.cell.backend), Script()))
        labels = np.arange(100) % 10
        np.save("x.npy", np.eye(100, dtype=np.float32))
        np.save("y.npy", labels)
        work.write("m.onnx", classifiers.lookup(labels))
        work.write("q.onnx", classifiers.lookup(np.r_[9, 9, labels[2:]], quantised=True))
        work.write("small.onnx", graphs.chain(3))
        work.suite(f"""
            models.{LONG} = {{ path = "m.onnx", data = "x.npy", labels = "y.npy" }}
            models.int8 = {{ path = "q.onnx", variant_of = "{LONG}" }}
            models.small = {{ path = "small.onnx" }}
        """)
        work.track()
        work.git("remote", "add", "origin", "git@example.org:team/models.git")
        work.run(only=None)
        work.write("small.onnx", graphs.chain(18))
        work.commit(f"Deepen {MARKUP}")
        work.run(only=None)
        sweep(parse_options("small", backends="openvino"), Grid(batches=(1,)), Progress())
        gate = work.continuous(only=None)
        folder = work.report().folder
    work.write(folder / "gate.html", to_html(gate).encode())
    return folder


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("there is no chromium on the PATH")
    with chromium() as running:
        yield running


@contextmanager
def opened(browser, **options):
    troubles = []
    page = watched_page(browser, troubles, **options)
    page.set_default_timeout(20_000)
    yield page
    assert not page.locator("img[src=x]").count()
    page.close()
    assert not troubles


@pytest.fixture
def page(browser):
    with opened(browser) as one:
        yield one


@pytest.fixture
def without_charts(page):
    """Tests of a page's text alone need not wait a second for the charts' library."""
    page.route("**/plotly.min.js", lambda route: route.fulfill(body="Plotly = { react() {} }"))


@pytest.fixture
def phone(browser):
    with opened(browser, viewport=PHONE, has_touch=True, is_mobile=True) as one:
        yield one


@contextmanager
def served(folder):
    with server_for(folder, 0) as server:
        assert server.server_address[0] == "127.0.0.1"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def show(page, path, query=""):
    page.goto(path.as_uri() + query)


def words(locator):
    return " ".join(locator.text_content().split())


def drawn(figure):
    figure.scroll_into_view_if_needed()
    figure.locator(".legendtext").first.wait_for()
    return figure


@pytest.mark.usefixtures("without_charts")
def test_the_front_page_leads_with_the_planted_faults_and_their_commits(site, page):
    made, commits = site
    show(page, made.folder / "index.html")
    assert page.inner_text("h1") == "2 problems need attention."
    drift, slowdown = map(words, page.locator(".incident").all())
    assert f"drifted {FORMULA} at {commits[22]} Change 22" in drift and str(DRIFTING) in drift
    assert f"maybe slower {MARKUP} at {commits[17]} Change 17" in slowdown and "2 cells" in slowdown
    assert re.search(r"Median latency: 4[01]% slower \(10\.\d ms → 14\.\d ms\)", slowdown)
    assert f"inferpace continuous {commits[16]} {commits[17]} '--model={MARKUP}'" in slowdown


@pytest.mark.parametrize(("cell", "status"), [(SLOW, "maybe slower"), (DRIFTING, "✕ drifted")])
@pytest.mark.usefixtures("without_charts")
def test_a_cell_has_the_same_status_in_every_table(site, page, cell, status):
    show(page, site[0].folder / "index.html")
    rows = page.locator(f"tr:visible:has(a[href$='{page_of(cell)}'])")
    tags = rows.locator("xpath=self::*[@data-machine='lab']|*[@data-of='lab']").locator(".tag")
    assert tags.all_text_contents() == [status] * 3
    show(page, site[0].folder / page_of(cell))
    assert page.locator("tr[data-machine=lab] .tag").all_text_contents() == [status]


def test_filters_narrow_tables_charts_and_counts_and_say_when_nothing_is_left(site, page):
    show(page, site[0].folder / "index.html")
    page.select_option("[name=model]", MARKUP)
    page.select_option("[name=backend]", "opencv")
    assert page.inner_text("#problems") == "1 of 2"
    assert page.locator(".incident:visible summary").inner_text() == "1 cell"
    page.select_option("[name=machine]", MARKUP)
    page.reload()
    assert page.inner_text("#filtered-out") == "The filters hide 2 problems."
    assert not page.locator(".incident:visible, .no-match:visible").count()
    (card,) = page.locator(".run:visible").all()
    assert card.locator("tbody tr:visible a").all_text_contents() == ["opencv CPU"]
    legend = drawn(card.locator("figure").first).locator(".legendtext")
    assert legend.all_text_contents() == ["opencv CPU"]
    page.click("#show-all")
    assert (page.inner_text("#problems"), page.locator(".run:visible").count()) == ("2", 6)


@pytest.mark.usefixtures("without_charts")
def test_an_empty_result_says_so(troubled, page):
    show(page, troubled / "index.html")
    page.evaluate("document.querySelector('[name=device]').add(new Option('GPU'))")
    page.select_option("[name=device]", "GPU")
    assert page.locator(".no-match:visible").count() == 3
    assert not page.locator("table:visible").count()


@pytest.mark.usefixtures("without_charts")
def test_filters_survive_the_way_into_a_cell_and_back_restores_the_view(site, page):
    show(page, site[0].folder / "index.html")
    page.select_option("[name=backend]", "opencv")
    page.select_option("[name=machine]", "lab")
    link = page.locator("section:has(#history) tr:visible a").last
    page.click("section:has(#history) summary")
    link.scroll_into_view_if_needed()
    link.evaluate("link => link.onclick = () => window.name = link.getBoundingClientRect().top")
    link.click()
    assert page.input_value("[name=machine]") == "lab"
    page.go_back()
    page.wait_for_function("history.state === null")
    assert link.bounding_box()["y"] == pytest.approx(float(page.evaluate("window.name")), abs=2)
    assert page.locator("section:has(#history) details[open]").count() == 1
    link.click()
    page.select_option("[name=machine]", MARKUP)
    page.click("text=All cells")
    assert [page.input_value(f"[name={n}]") for n in ("backend", "machine")] == ["opencv", MARKUP]


@pytest.mark.usefixtures("without_charts")
def test_machines_start_with_a_ranking_and_are_set_against_the_chosen_one(site, page):
    show(page, site[0].folder / "index.html", "?model=plain")
    best, worst = page.locator(".ranking:visible li").all_inner_texts()
    value, low, high = map(float, re.match(r"lab (.*)× \[(.*), (.*)\] as fast as <", best).groups())
    assert low < 2 < high and value == pytest.approx(2, rel=0.03) and worst == f"{MARKUP} 1×"
    ratios = page.locator("[data-metric=latency] tr[data-model=plain]").first.locator("small")
    for against, expected in (("lab", 0.5), (MARKUP, 2)):
        page.select_option("[name=against]", against)
        (shown,) = filter(None, ratios.all_text_contents())
        assert float(shown.partition("×")[0]) == pytest.approx(expected, rel=0.05)


def test_a_step_is_marked_with_its_own_commit_on_the_machine_that_has_it(site, page):
    made, commits = site
    show(page, made.folder / "index.html")
    page.locator(".incident .cells a").first.click()
    assert page.url == (made.folder / page_of(DRIFTING)).as_uri()
    chart = drawn(page.locator("figure", has_text="Largest absolute error"))
    assert set(chart.locator(".legendtext").all_text_contents()) == {"lab", MARKUP, "limit"}
    marks = chart.locator(".shape-label-text")
    assert marks.all_text_contents() == [f"drifted at {commits[22]}"]
    assert commits[22] in chart.locator(".xtick").all_text_contents()
    page.select_option("[name=machine]", MARKUP)
    chart.scroll_into_view_if_needed()
    marks.wait_for(state="detached")


@pytest.mark.usefixtures("without_charts")
def test_the_states_that_are_easy_to_forget_are_shown_and_explained(troubled, page):
    show(page, troubled / "index.html")
    crash, slowdown = map(words, page.locator(".incident").all())
    assert f"crashed {LONG} since its first result" in crash and "as scripted" in crash
    assert "got slower small at" in slowdown and "Median latency: 6.00× slower" in slowdown
    assert page.get_attribute(".incident h3 a", "href").startswith("https://example.org/team/")
    assert "int8: its accuracy is unsure" in words(page.locator("#attention .caveat:visible"))
    trends = page.locator("section:has(#history) tr[data-model=small] td.number")
    assert trends.first.inner_text() == "6.00× slower"
    quantised = page.locator(".run[data-model=int8]")
    assert quantised.locator(".items").first.locator("li").all_text_contents() == [
        "item 0",
        "item 1",
    ]
    assert "Best for latency: openvino CPU" in words(page.locator(".run[data-model=small]"))
    assert re.search(r"\d limit \d", words(page.locator(".run[data-model=small] table").first))
    cells = page.locator("td:not(:has(svg), .scale)").all_text_contents()
    assert all(text.strip() for text in cells), "a blank has no reason"
    for card in page.locator(".run").all():
        explained = card.locator(".key dt").all_text_contents()
        assert set(card.locator("th[title]").all_text_contents()) <= set(explained)
    assert all(page.locator("figure").evaluate_all("all => all.map(f => f.querySelector('small'))"))


def test_a_comparison_is_one_page_that_explains_itself(troubled, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    show(page, troubled / "gate.html")
    assert page.inner_text("h1") == "Failed: 2 of 9 cells got worse." and len(requests) == 1
    about = words(page.locator("dl").first)
    assert f"Deepen {MARKUP}" in about and "File of small: small.onnx" in about
    card = page.locator("article[data-model=small][data-backend=openvino]")
    assert "worse 6.00× slower [6.00×, 6.00×]" in words(card.locator("tr", has_text="one at a"))
    threshold = words(card.locator("tr", has_text="compiled model"))
    assert re.search(r"\d{3}%, as under 10.0 ms never counts", threshold)
    assert card.locator("tr", has_text="latency").locator("svg circle, svg rect").count() == 2
    assert "unsure" in card.locator(".verdict").all_text_contents()
    assert "unchecked" in page.locator("article[data-model=int8] h3").first.inner_text()
    assert "its accuracy is unsure" in page.inner_text(".caveat")


def test_on_a_phone_no_page_scrolls_sideways_and_names_stay_in_view(site, troubled, phone):
    pages = [site[0].folder / name for name in ("index.html", page_of(SLOW), "commits.html")]
    pages += [troubled / page_of(Cell(LONG, "opencv", "CPU")), troubled / "index.html"]
    for path in [*pages, troubled / "gate.html"]:
        show(phone, path)
        assert phone.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
    for part in phone.locator(".changes tbody tr").first.locator("th, .verdict, .change").all():
        assert part.bounding_box()["x"] + part.bounding_box()["width"] <= PHONE["width"]
    show(phone, troubled / "index.html")
    table = phone.locator(".run[data-model=small] .wide").first
    table.scroll_into_view_if_needed()
    latency = table.locator("td").first.bounding_box()
    assert latency["x"] + latency["width"] < PHONE["width"]
    assert table.evaluate("table => (table.scrollLeft = 1000, table.scrollLeft)") > 200
    assert 0 < table.locator("tbody .tag").first.bounding_box()["x"] < 100


def test_a_swipe_over_a_chart_scrolls_the_page(site, phone):
    show(phone, site[0].folder / page_of(SLOW))
    box = drawn(phone.locator("figure").first).locator(".nsewdrag").bounding_box()
    x, y, before = (
        box["x"] + box["width"] / 2,
        box["y"] + box["height"] - 10,
        phone.evaluate("scrollY"),
    )
    touch = phone.context.new_cdp_session(phone)
    for step in range(9):
        points = [{"x": x, "y": y - 20 * step}]
        kind = "touchMove" if step else "touchStart"
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    phone.wait_for_function(f"scrollY > {before + 50}")


def test_pages_and_charts_follow_dark_mode_and_show_the_focus(site, page):
    def brightness(locator, name):
        colour = locator.first.evaluate(f"element => getComputedStyle(element).{name}")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])

    show(page, site[0].folder / page_of(SLOW))
    ticks = drawn(page.locator("figure").first).locator(".xtick text")
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        ground = brightness(page.locator(".charts"), "backgroundColor")
        assert sign * (ground - brightness(ticks, "fill")) > 150
    for _ in range(8):
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"


def test_printing_draws_the_charts_that_were_never_in_view(site, page):
    show(page, site[0].folder / "index.html", "?model=plain")
    figures = page.locator(".run:not([hidden]) figure")
    assert figures.locator(".legend").count() < figures.count()
    page.pdf()
    assert figures.locator(".legend").count() == figures.count()


def test_an_empty_project_says_what_to_type(work, page):
    show(page, work.report().folder / "index.html")
    assert page.inner_text("h1") == "There are no results yet."
    assert page.inner_text(".command code").startswith("inferpace run")


def test_a_real_run_gets_its_charts_and_a_command_that_is_copied_and_works(work, page):
    work.single(graphs.dense(), top="backends = ['onnxruntime']")
    work.track()
    work.run(only=None, quick=True, requests="1,3", machine=MARKUP)
    show(page, work.report().folder / "index.html")
    assert "★ fastest" in page.inner_text(".run") and "2 settings" in page.inner_text(".run")
    load = drawn(page.locator("figure", has_text="Throughput"))
    assert {"1", "3"} <= set(load.locator(".xtick").all_text_contents())
    assert page.locator("figure").count() == 4
    work.write("m.onnx", graphs.dense(seed=1))
    work.commit()
    work.continuous(machine=MARKUP)
    show(page, work.report().folder / "index.html")
    page.click(".incident button")
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.press("textarea", "Control+V")
    program, *arguments = shlex.split(page.input_value("textarea"))
    done = work.program(program, *arguments)
    assert done.returncode == 1 and "new fault: drifted" in done.stdout


def test_served_text_is_not_garbled(site, page):
    with served(site[0].folder) as top:
        for name in ("regressions.txt", "regressions.md"):
            assert page.request.get(f"{top}/{name}").headers["content-type"].endswith("utf-8")
            page.route("**/favicon.ico", lambda route: route.fulfill(body=""))
            page.goto(f"{top}/{name}")
            assert "ms → 14." in page.inner_text("body")


@pytest.fixture
def asv(site):
    if site[0].asv.remark:
        pytest.skip(f"asv's site: {site[0].asv.remark}")
    return site[0].folder / "asv/index.html"


@pytest.mark.parametrize("is_served", [False, True])
@pytest.mark.usefixtures("without_charts")
def test_asvs_site_shows_the_same_faults_and_links_back(site, asv, page, is_served):
    made, commits = site
    with served(made.folder) as address:
        top = address if is_served else made.folder.as_uri()
        page.goto(f"{top}/index.html")
        page.click("text=asv's site")
        page.wait_for_selector(".benchmark-text >> text=Median latency")
        page.click("#nav-li-regressions a")
        rows = page.locator("#regressions-body tbody tr:visible")
        rows.first.wait_for()
        drift, slowdown, _ = sorted(rows.all_inner_texts())  # asv sorts them a moment later.
        assert f"track_broken('{FORMULA}', 'openvino'" in drift and commits[22] in drift
        assert f"track_latency('{MARKUP}', 'opencv'" in slowdown and commits[17] in slowdown
        rows.locator("a", has_text=commits[22]).click()
        assert words(page.locator(":target")) == f"{commits[22]} Change 22 ✕ drifted {FORMULA}"
        page.go_back()
        rows.filter(has_text="track_latency").locator("a").first.click()
        page.wait_for_selector("#main-graph canvas")
        page.locator("#graphdisplay-navigation .btn", has_text=MARKUP).first.hover()
        assert f"machine: {MARKUP}" in page.inner_text(".tooltip")
        page.click("text=inferpace report")
        page.wait_for_function("window.Plotly")  # Only now has it fetched all that it needs.
        assert page.url == f"{top}/index.html"


def test_asvs_grid_shows_what_broke_and_its_bars_are_drawn(asv, page):
    def plotted(selector):
        page.wait_for_selector(f"{selector} canvas")
        script = "plot => $(plot).data('plot').getData().map(series => series.datapoints.points)"
        return page.locator(selector).evaluate(script)

    page.set_viewport_size({"width": 1280, "height": 3000})
    show(page, asv)
    (points,) = plotted("[id$=track_broken].benchmark-plot")
    assert points[1::2] == pytest.approx([0] * 22 + [1 / 12] * 8)
    show(page, asv, "#latency.Cells.track_latency?x-axis=backend")
    page.wait_for_function("$('#main-graph').data('plot')?.getData().length == 6")
    places = [x for points in plotted("#main-graph") for x in points[::3]]
    assert len(set(places)) == 12 and all(-0.5 < x < 1.5 for x in places)

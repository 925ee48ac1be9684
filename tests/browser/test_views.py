"""Charts, logs and tiles, on records that the test writes."""

import math
import re

import pytest
from playwright.sync_api import expect

from tests.views.streams import Stream, replay
from tests.waiting import wait_until

from .conftest import SETUP
from .test_live import MARKUP, button, confirm, expect_status


def show(notebook, stream):
    cell = notebook.start(f"jt.attach({stream.name!r})")
    expect(cell.locator(".job h3")).to_have_text(stream.name)
    return cell


def test_charts_have_axes_readings_a_log_scale_smoothing_and_ranks(notebook):
    stream = Stream(MARKUP, nodes=2).begin()
    for rank in (0, 1):
        values = {0: 1000.0, 50: math.nan, 100: math.inf}
        stream.report(rank, range(101), **{MARKUP: lambda step: values.get(step, 1.0 + 2 * rank)})  # noqa: B023
    cell = show(notebook, stream.end())
    chart = cell.locator(".chart")
    expect(chart.locator("figcaption b")).to_have_text(MARKUP)
    expect(chart.locator("figcaption b")).to_have_attribute("title", MARKUP)
    expect(chart.locator("text.x").last).to_have_text("100")
    expect(chart.locator("text.y").first).to_have_text("0")
    expect(chart.locator(".bad-label")).to_have_text("NaN")

    plot = chart.get_by_role("img")
    plot.hover()
    expect(chart.locator(".tip")).to_contain_text("1 to 3")
    plot.press("End")
    expect(chart.locator(".tip b")).to_have_text("inf")
    plot.press("Home")
    plot.press("ArrowRight")
    expect(chart.locator(".tip > div").first).to_have_text("step 1")
    expect(chart.locator(".tip b")).to_have_text("2")
    cell.get_by_label("Smoothing").fill("0.5")
    plot.press("Home")
    plot.press("ArrowRight")
    expect(chart.locator(".tip b")).to_have_text("334.67")

    chart.get_by_role("button").click()
    expect(chart.locator("text.y")).to_contain_text(["1", "10", "100", "1000"])
    button(cell, "Ranks apart").click()
    expect(chart.locator(".line")).to_have_count(2)
    expect(cell.locator(".legend")).to_have_text("rank 0rank 1")
    assert notebook.page.evaluate("window.injected") is None


def test_the_log_has_colours_bars_search_and_a_pause(notebook):
    stream = Stream("talkative").begin().print(0, ["\x1b[31mred\x1b[0m plain", "Needle"])
    stream.add(0, "output", stream="stderr", text="\r10%\r20%\r30%").write()
    cell = show(notebook, stream)
    cell.get_by_role("tab", name="Logs").click()
    lines = cell.locator(".log .text")
    expect(lines).to_have_text(["red plain", "Needle", "30%"])
    expect(lines.get_by_text("red", exact=True)).to_have_css("color", "rgb(229, 72, 77)")

    cells = notebook.cell_count()
    search = cell.get_by_label("Search the log")
    search.press_sequentially("needdd")
    expect(lines).to_have_count(0)
    search.fill("need")
    expect(cell.locator("mark")).to_have_text("Need")
    search.fill("")
    # In a notebook's command mode, these keys would add a cell.
    button(cell, "Follow").press("b")
    assert notebook.cell_count() == cells
    button(cell, "Follow").press("Control+s")
    wait_until(lambda: "talkative" in notebook.path.read_text())

    button(cell, "Follow").click()
    stream.print(0, [f"line {number}" for number in range(200_000)]).write()
    expect(cell.locator(".count")).to_have_text("200,002 lines; paused, 200,000 new")
    expect(lines).to_have_text(["red plain", "Needle"])
    button(cell, "Follow").click()
    expect(lines.nth(-2)).to_have_text("line 199999")
    expect(lines.last).to_be_in_viewport()
    assert lines.count() < 400

    search.fill("LINE 12345")
    expect(cell.locator(".count")).to_have_text("11 lines found")
    button(cell, "Show in place").first.click()
    expect(cell.locator(".found")).to_have_text("line 12345")
    expect(cell.locator(".found")).to_be_in_viewport()
    cell.get_by_label("Place in the log").press("Home")
    expect(lines.first).to_have_text("red plain")
    with notebook.page.expect_download() as download:
        button(cell, "Download").click()
    assert download.value.path().read_bytes().count(b"\n") == 200_003
    stream.end()


def test_the_scroll_and_a_selection_stay_while_the_log_grows(notebook):
    stream = Stream("growing", nodes=2).begin().print(1, ["quiet"])
    cell = show(notebook, stream.print(0, [f"line {number}" for number in range(9000)]).write())

    def grow(step):
        stream.print(0, ["more"] * 300).report(0, [step], loss=float).write()
        expect(cell.locator(".pace")).to_contain_text(f"step {step}")

    def selected():
        return cell.locator(".jt-live").evaluate("view => view.shadowRoot.getSelection().toString()")

    cell.locator(".tail .text").last.click(click_count=3)
    grow(1)
    assert selected().strip() == "line 8999"
    cell.locator("h3").click()
    expect(cell.locator(".tail .text").last).to_have_text("more")

    cell.get_by_role("tab", name="Logs").click()
    log, lines = cell.get_by_role("region", name="Log"), cell.locator(".log .text")
    expect(lines).to_have_count(200)
    log.evaluate("log => log.scrollTop = 0")
    expect(lines.first).to_have_text("line 8900")
    watched = lines.nth(200)
    expect(watched).to_be_in_viewport()
    top = watched.bounding_box()["y"] - log.bounding_box()["y"]
    grow(2)
    expect(cell.locator(".count")).to_contain_text("300 new")
    assert watched.bounding_box()["y"] - log.bounding_box()["y"] == pytest.approx(top, abs=1)
    cell.get_by_label("Rank", exact=True).select_option("Rank 1")
    expect(lines).to_have_text(["quiet"])
    stream.end()


def test_256_ranks_work_from_the_keyboard_in_a_narrow_dark_pane(notebook):
    one = Stream("one").begin().report(0, range(500), loss=math.sin).print(0, ["a line"]).end()
    cell = show(notebook, replay(one.job, "many", 256))
    tiles = cell.locator(".tile")
    expect(tiles).to_have_count(256)
    expect(cell.locator(".counts")).to_have_text("256 done")
    tiles.first.press("End")
    notebook.page.keyboard.press("ArrowLeft")
    expect(cell.locator(".detail")).to_contain_text("Rank 254 · done · step 499")
    notebook.page.keyboard.press("Enter")
    expect(cell.locator(".log .row")).to_have_text("254a line")
    notebook.page.keyboard.press("ArrowLeft")
    expect(cell.get_by_role("tab", selected=True)).to_have_text("Overview")

    notebook.hide_sidebar()
    card, size = cell.locator(".card"), notebook.page.viewport_size
    expect(card).to_have_css("background-color", "rgb(255, 255, 255)")
    notebook.set_theme("Dark")
    notebook.page.set_viewport_size({**size, "width": 420})
    expect(card).to_have_css("background-color", "rgb(17, 17, 17)")
    notebook.page.wait_for_function(
        "card => card.clientWidth < 400 && card.scrollWidth === card.clientWidth", arg=card.element_handle()
    )
    notebook.page.set_viewport_size(size)
    notebook.set_theme("Light")


def test_a_stall_and_earlier_attempts_show_unasked(notebook):
    stream = Stream("stuck", nodes=2, retries=1).begin()
    cell = show(notebook, stream.write())
    stream.add(1, "failure", cause="exception", message="raised OSError: disk", traceback="Traceback: disk")
    stream.begin(attempt=2).add(0, "stall", 2, message="No progress for 12 s.").write()
    expect(cell.locator(".notice > span")).to_have_text(
        [
            re.compile(r"No progress for (1[4-9]|[2-5]\d|\d min \d+) s\."),
            "Attempt 1 failed: Rank 1 raised OSError: disk",
        ]
    )
    cell.get_by_role("tab", name="Attempts").click()
    expect(cell.locator(".job pre")).to_have_text("Traceback: disk")
    stream.end(attempt=2)
    expect_status(cell, "Succeeded")
    expect(cell.locator(".notice")).to_have_count(1)


def test_a_comparison_grows_and_hides_a_job_on_request(notebook):
    low, high = (Stream(f"lr-{lr}", arguments={"lr": lr, "seed": "0"}).begin().write() for lr in ("1", "2"))
    low.report(0, range(50), loss=math.cos).end()
    cell = notebook.start("jt.compare('lr-1', 'lr-2')")
    expect(cell.locator(".comparison thead th")).to_have_text(["Job", "Status", "lr", "step", "loss"])
    expect(cell.locator(".line")).to_have_count(1)
    high.report(0, range(50), loss=math.sin).end()
    expect(cell.locator(".line")).to_have_count(2)
    cell.get_by_label("lr-1").uncheck()
    expect(cell.locator(".line")).to_have_count(1)


def test_the_sidebar_opens_compares_and_announces(notebook):
    quick = Stream("side-a", arguments={"lr": "1"}).begin().report(0, range(9), loss=float).end()
    long = Stream("side-b", age=600, arguments={"lr": "2"}).begin().report(0, range(9), loss=abs).write()
    sidebar, page = notebook.sidebar(), notebook.page
    sidebar.get_by_label("Filter the jobs").fill("side-")
    expect(sidebar.locator("li .name")).to_have_text([long.name, quick.name])
    long.end("failed")
    expect(page.locator(".jp-toast-message")).to_have_text("Job side-b failed after 10 min.")
    button(page.locator(".Toastify"), "Open").click()
    expect_status(page.locator(".jt-tab"), "Failed")
    notebook.command("application:close")
    for box in sidebar.get_by_role("checkbox").all():
        box.press("Space")
    button(sidebar, "Compare 2").press("Enter")
    expect(page.locator(".jt-tab .line")).to_have_count(2)
    notebook.command("application:close")
    sidebar.get_by_label("Filter the jobs").fill("")


def test_tab_completes_an_option(notebook):
    cell = notebook.add("%%jaxtrain --node")
    cell.locator(".cm-content").click()
    cell.locator(".cm-content").press("End")
    cell.locator(".cm-content").press("Tab")
    offers = notebook.page.locator(".jp-Completer-match")
    expect(offers).to_have_text(["--node-selector", "--nodes"])
    offers.last.click()
    expect(cell.locator(".cm-content")).to_have_text("%%jaxtrain --nodes")


def test_notebook_7_has_the_dashboard_and_the_sidebar(lab):
    notebook, stream = lab.open("seven.ipynb", notebook7=True), Stream("seven").begin().write()
    notebook.run(SETUP)
    cell = show(notebook, stream)
    stream.print(0, ["news"]).end()
    expect(cell.locator(".job .log")).to_have_text("news")
    row = notebook.sidebar().locator("li", has_text="seven")
    button(row, "seven").click()
    expect_status(notebook.page.locator(".jt-tab"), "Succeeded")
    notebook.add("")
    button(row, "Cell").click()
    expect(cell).to_have_class(re.compile("jp-mod-active"))

    # In a notebook that has been renamed, and is not the one on this page.
    notebook.save()
    notebook.close()
    notebook.path.rename(notebook.path.with_name("renamed.ipynb"))
    fillers = [
        Stream(f"filler-{n}", arguments={"lr": str(n)}).report(0, [1], loss=float).end() for n in range(20)
    ]
    notebook = lab.open("other.ipynb", notebook7=True)
    sidebar = notebook.sidebar()
    row = sidebar.locator("li", has_text="seven")
    with notebook.page.expect_popup() as opened:
        button(row, "Cell").click()
    expect(opened.value.locator(".jp-Cell.jp-mod-active")).to_contain_text("jt.attach('seven')")
    opened.value.close()

    for filler in fillers[:2]:
        sidebar.get_by_label(f"Compare {filler.name}", exact=True).check()
    expect(button(sidebar, "Compare 2")).to_be_in_viewport()
    button(sidebar, "Compare 2").click()
    for part in (
        button(notebook.page.locator(".jt-tab"), "filler-0"),
        notebook.page.locator(".jt-tab td").last,
    ):
        expect(part).to_be_in_viewport(ratio=1)
    confirm(row, "Delete")
    expect(row).to_have_count(0)
    assert notebook.errors == []
    notebook.close()


def test_a_widget_is_live_while_its_kernel_is_and_then_says_that_it_is_not(notebook):
    stream = Stream("elsewhere").begin().report(0, range(5), loss=float).write()
    notebook.run("%env JAXTRAIN_SERVER_HOME=elsewhere")
    cell = show(notebook, stream)
    stream.print(0, ["news"]).write()
    expect(cell.locator(".job .log")).to_have_text("news")
    table = notebook.start("%jaxtrain jobs")
    table.get_by_label("Filter the jobs").fill("elsewhere")
    expect(table.locator("li")).to_have_count(1)
    button(table, "elsewhere").click()
    expect(table.locator(".job .log")).to_have_text("news")
    notebook.restart_kernel()
    expect_status(cell, "Unknown")
    expect(cell.locator(".notice")).to_contain_text(
        "`%load_ext jaxtrain_nb` and `%jaxtrain attach elsewhere`"
    )
    expect(button(cell, "Stop")).to_be_hidden()
    stream.end()
    notebook.run(SETUP)

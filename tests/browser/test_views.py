"""Charts, logs and tiles, on records that the test writes."""

import math
import re

from playwright.sync_api import expect

from tests.widgets.streams import Stream, replay

from .test_live import MARKUP, button, expect_status


def show(notebook, stream):
    cell = notebook.start(f"jt.attach({stream.name!r})")
    expect(cell.locator(".job h3")).to_have_text(stream.name)
    return cell


def test_charts_have_axes_readings_a_log_scale_smoothing_and_ranks(notebook):
    stream = Stream(MARKUP, nodes=2).begin()
    for rank in (0, 1):
        values = {0: 1000.0, 50: math.nan}
        stream.report(rank, range(101), **{MARKUP: lambda step: values.get(step, 1.0 + 2 * rank)})  # noqa: B023
    cell = show(notebook, stream.end())
    chart = cell.locator(".chart")
    expect(chart.locator("figcaption b")).to_have_text(MARKUP)
    expect(chart.locator("text.x").last).to_have_text("100")
    expect(chart.locator("text.y").first).to_have_text("0")
    expect(chart.locator(".bad-label")).to_have_text("NaN")

    plot = chart.get_by_role("img")
    plot.hover()
    expect(chart.locator(".tip")).to_contain_text("1 to 3")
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

    button(cell, "Follow").click()
    stream.print(0, [f"line {number}" for number in range(200_000)]).write()
    expect(cell.locator(".count")).to_have_text("Paused: 200,000 new lines")
    expect(lines).to_have_count(3)
    button(cell, "Follow").click()
    expect(lines.nth(-2)).to_have_text("line 199999")
    expect(lines.last).to_be_in_viewport()
    assert lines.count() < 400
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
        ["No progress for 12 s.", "Attempt 1 failed: Rank 1 raised OSError: disk"]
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


def test_other_front_ends_get_an_ordinary_widget_and_then_the_static_view(notebook):
    stream = Stream("elsewhere").begin().report(0, range(5), loss=float).write()
    cell = notebook.start(
        "from jaxtrain_nb.notebook import front_end, page_connection\n"
        "page_connection.current().front_end.kind = front_end.FrontEndKind.OTHER\n"
        "jt.attach('elsewhere')"
    )
    expect_status(cell, "Running")
    stream.print(0, ["news"]).write()
    expect(cell.locator(".job .log")).to_have_text("news")
    expect(cell.locator(".jt-static")).to_have_count(0)
    stream.end()
    expect(cell.locator(".jt-static")).to_contain_text(re.compile(r"Succeeded.*news", re.DOTALL))
    expect(cell.locator(".jt-static")).to_be_visible()

"""Real jobs, watched and steered from JupyterLab."""

import re
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

import jaxtrain_nb as jt
from tests.waiting import is_running, wait_until

from .conftest import SETUP

MARKUP = '<img src=x onerror="window.injected=1"> $x^2$'
TRAINING = f"""
import jax, os, time
print("hello from", jax.process_index())
print({MARKUP!r})
for step in range(10**6):
    jt.report(step=step, total_steps=10**6, loss=1 / (step + 1))
    time.sleep(0.2)
    if os.path.exists(f"finish-{{os.environ.get('RUN')}}"):
        break
"the result"
"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def expect_status(cell, status):
    expect(cell.locator(".job header .badge")).to_have_text(status)


def points(cell):
    return cell.locator(".chart .line").get_attribute("d").count("L")


def expect_growth(cell):
    before = points(cell)
    wait_until(lambda: points(cell) > before)


def confirm(within, name):
    button(within, name).click()
    within.page.wait_for_timeout(500)  # Any sooner, it would be a double-click.
    button(within, f"Confirm {name.lower()}").click()


def stop(cell):
    confirm(cell, "Stop")
    expect(cell.locator(".job header .badge, .jt-static b").first).to_contain_text("Cancelled")


def saved_html(notebook):
    outputs = (output for cell in notebook.save().cells for output in cell.outputs)
    return [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]


@pytest.mark.parametrize("which", ["notebook", "unserved_notebook"])
def test_two_jobs_at_once_and_every_button_while_a_cell_blocks(request, which):
    notebook = request.getfixturevalue(which)
    first = notebook.start(f"%%jaxtrain --name first-{which}{TRAINING}")
    expect_status(first, "Running")
    button(first, "Stop").dblclick()
    expect(button(first, "Confirm stop")).to_be_visible()
    button(first, "Detach").click()
    assert notebook.finish(first) == ""
    expect(button(first, "Detach")).to_be_hidden()

    second = notebook.start(f"%%jaxtrain --nodes 2 --name second-{which}{TRAINING}")
    expect_growth(second)
    assert notebook.is_blocked_in(second)
    expect(second.locator(".tile")).to_have_text([re.compile(rf"Rank {n}Running.*CPU.*RAM") for n in (0, 1)])
    expect(second.locator(".job .pace")).to_contain_text(re.compile(r"steps/s|a step"))

    second.get_by_role("tab", name="Logs").click()
    lines = second.locator(".log .text")
    expect(lines).to_have_count(4)
    second.get_by_label("Rank", exact=True).select_option("Rank 1")
    expect(lines).to_have_text(["hello from 1", MARKUP])
    assert notebook.page.evaluate("window.injected") is None

    second.get_by_role("tab", name="Source").click()
    expect(second.locator(".job pre")).to_contain_text("hello from")
    button(second, "Stacks").click()
    expect(second.locator(".job pre").first).to_contain_text("Cell ")
    wait_until(lambda: notebook.kernel_status() == "busy")
    if which == "notebook":
        button(second, "Profile").click()
        expect(second.locator(".job tbody tr")).to_have_text([re.compile(rf"^{n}(\d+%)+$") for n in (0, 1)])

    first.scroll_into_view_if_needed()
    expect_growth(first)
    expect(first.locator(".tile")).to_have_count(1)
    stop(first)
    expect_status(second, "Running")

    pids = [rank.pid for rank in jt.attach(f"second-{which}").state().ranks]
    assert all(map(is_running, pids))
    stop(second)
    assert "JobCancelled" in notebook.finish(second)
    wait_until(lambda: not any(map(is_running, pids)))
    expect(button(second, "Stop")).to_be_hidden()
    assert ["Cancelled" in html for html in saved_html(notebook)] == [True, True]


def test_a_view_stays_true_through_a_reload_and_with_no_kernel(lab):
    notebook = lab.open("lasting.ipynb")
    notebook.run(SETUP)
    cell = notebook.start(f"%%jaxtrain --name lasting --env RUN=lasting{TRAINING}")
    expect_growth(cell)
    before = points(cell)
    notebook.save()
    notebook.reload()
    assert points(cell) >= before
    expect(cell.locator(".log")).to_contain_text("hello from 0")
    button(cell, "Detach").click()
    expect(button(cell, "Detach")).to_be_hidden()

    cell.locator(".jp-InputPrompt").click()
    notebook.command("notebook:copy-cell")
    notebook.command("notebook:paste-cell-below")
    notebook.shut_down_kernel()
    expect_growth(cell)
    row = notebook.sidebar().locator("li", has_text="lasting")
    expect(row).to_contain_text(re.compile(r"Running.*local\s· 1\snode\s· for\s\d+\s(s|min).*step\s\d+"))
    button(row, "Cell").click()
    expect(cell).to_have_class(re.compile("jp-mod-active"))
    stop(cell)
    expect(row.locator(".badge")).to_have_text("Cancelled")
    wait_until(lambda: ["Cancelled" in html for html in saved_html(notebook)] == [True, True])
    assert notebook.errors == []
    notebook.page.close()

    # Where the server does not know the job. The changed text also makes the notebook untrusted.
    jt.attach("lasting").delete()
    copy = notebook.path.with_name("copy.ipynb")
    elsewhere = nbformat.reads(notebook.path.read_text().replace("%load_ext", "%reload_ext"), 4)
    released = nbformat.read(Path(__file__).with_name("saved-by-0.1.0.ipynb"), 4)
    elsewhere.cells += released.cells
    nbformat.write(elsewhere, copy)
    reopened = lab.open("copy.ipynb")
    for trusted in (False, True):
        if trusted:
            reopened.trust()
        views = reopened.page.locator(".jp-RenderedHTML")
        expect(views).to_contain_text(["Cancelled", MARKUP, "Succeeded", "2 jobs compared", "Jobs"])
        for static in (views.first, views.nth(2)):
            expect(static).to_contain_text("hello from 0")
            expect(static.locator("img")).to_be_visible()
            assert static.locator("img").evaluate("image => image.naturalWidth") > 0
        expect(reopened.page.locator(".jp-Notebook")).not_to_contain_text("model not found")
    assert reopened.page.evaluate("window.injected") is None
    assert reopened.errors == []
    reopened.close()


def test_running_a_detached_cell_again_mentions_its_earlier_job(notebook):
    cell = notebook.start("%%jaxtrain --detach --name twice\nimport time\ntime.sleep(600)")
    expect_status(cell, "Running")
    earlier = jt.jobs()[0]
    notebook.run_selected()
    notice = cell.locator(".notice[data-kind=note]")
    expect(notice).to_contain_text(f"This cell's earlier job, {earlier.name}, has not finished.")
    confirm(cell, "Stop it")
    expect(notice).to_have_count(0)
    assert earlier.status == "cancelled"
    stop(cell)


def test_a_sweep_fills_in_and_is_one_entry_in_the_sidebar(notebook):
    cell = notebook.start(
        "%%jaxtrain --name rates --sweep lr=3,20,1 --parallel 2\n"
        "def train(lr):\n"
        "    for step in range(5):\n"
        "        jt.report(step=step, loss=lr / (step + 1))"
    )
    expect(cell.locator(".comparison header")).to_contain_text("Sweep rates3 succeeded")
    button(cell, "lr").click()
    expect(cell.locator("tbody td:nth-child(3)")).to_have_text(["1", "3", "20"])
    expect(cell.locator(".line")).to_have_count(3)
    wait_until(lambda: "3 succeeded" in saved_html(notebook)[0])
    rows = notebook.sidebar().locator("li", has_text="rates")
    button(rows, "3 trials").click()
    expect(rows).to_have_count(4)
    confirm(rows.first, "Delete")
    expect(rows).to_have_count(0)


def test_a_failure_opens_on_its_cause_and_figures_show(notebook):
    cell = notebook.start(
        "%%jaxtrain --nodes 2\n"
        "import jax, PIL.Image, time\n"
        "if jax.process_index() == 1:\n"
        "    display(PIL.Image.new('RGB', (31, 17), 'teal'))\n"
        "    raise ValueError('<b>bad</b> shape')\n"
        "time.sleep(600)"
    )
    expect_status(cell, "Failed")
    expect(cell.locator(".cause")).to_have_text("Rank 1 raised ValueError: <b>bad</b> shape")
    expect(cell.locator(".job pre")).to_be_hidden()  # The cell's error has the traceback.
    cell.locator(".job summary", has_text="Traceback").click()
    expect(cell.locator(".job pre")).to_contain_text("raise ValueError(")
    cell.get_by_role("tab", name="Overview").click()
    expect(cell.locator(".images img")).to_have_js_property("naturalWidth", 31)
    expect(cell.locator(".tile.failed")).to_contain_text("Rank 1")
    cell.get_by_role("tab", name="Details").click()
    expect(cell.locator(".job tr", has_text=re.compile("^python"))).to_have_text(
        re.compile(r"python(3\.\d+\.\d+)\1")
    )


def test_the_launcher_runs_a_job_that_the_table_stops_and_deletes(notebook):
    form = notebook.start(
        "import time\n"
        "def train(lr=0.1):\n"
        "    print('lr is', lr)\n"
        "    time.sleep(600)\n"
        "jt.launcher(train, name='launched')"
    )
    form.get_by_label("lr").fill("fast")
    expect(form.locator(".jt-refused")).to_contain_text("lr must be a number")
    form.get_by_label("lr").fill("0.25")
    expect(form.locator(".widget-html pre")).to_have_text("%%jaxtrain --arg lr=0.25 --name launched")
    form.locator("button", has_text="Run").dblclick()
    expect(form.locator(".job .log")).to_have_text("lr is 0.25")

    table = notebook.start("%jaxtrain jobs")
    row = table.locator(".jobs li", has_text="launched")
    expect(row).to_have_count(1)
    confirm(row, "Stop")
    expect(row.locator(".badge")).to_have_text("Cancelled")
    expect_status(form, "Cancelled")
    confirm(row, "Delete")
    expect(row).to_have_count(0)
    assert "launched" not in [job.name for job in jt.jobs()]

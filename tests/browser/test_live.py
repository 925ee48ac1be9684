"""Real jobs, watched and steered from JupyterLab."""

import re
import shutil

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


def stop(cell):
    button(cell, "Stop").click()
    button(cell, "Confirm stop").click()
    expect_status(cell, "Cancelled")


@pytest.mark.parametrize("which", ["notebook", "notebook_on_ipykernel6"])
def test_two_jobs_at_once_and_every_button_while_a_cell_blocks(request, which):
    notebook = request.getfixturevalue(which)
    first = notebook.start(f"%%jaxtrain --name first-{which}{TRAINING}")
    expect_status(first, "Running")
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

    button(second, "Stacks").click()
    expect(second.locator(".job pre").first).to_contain_text("Cell ")
    wait_until(lambda: notebook.kernel_status() == "busy")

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


def test_a_reload_and_a_kernel_restart_lose_nothing(lab, notebook):
    # Saved with no output, so that the reloaded page has only the kernel to go by.
    cell = notebook.add(f"%%jaxtrain --name lasting --env RUN=lasting{TRAINING}")
    notebook.save()
    notebook.run_selected()
    expect_growth(cell)
    before = points(cell)
    notebook.reload()
    assert points(cell) >= before
    expect(cell.locator(".log")).to_contain_text("hello from 0")
    button(cell, "Detach").click()
    expect(button(cell, "Detach")).to_be_hidden()

    notebook.restart_kernel()
    expect(cell.locator(".notice")).to_contain_text("%jaxtrain attach lasting")
    expect(button(cell, "Stop")).to_be_hidden()
    notebook.run(SETUP)
    attached = notebook.start("%jaxtrain attach lasting")
    assert points(attached) >= before
    expect(attached.locator(".log")).to_contain_text("hello from 0")
    expect_growth(attached)
    (notebook.path.parent / "finish-lasting").touch()
    expect_status(attached, "Succeeded")
    notebook.finish(attached)
    assert notebook.run("print(_job.result())") == "the result"

    # A copy with no kernel. Its changed text makes it untrusted.
    notebook.save()
    copy = shutil.copy(notebook.path, notebook.path.with_name("copy.ipynb"))
    copy.write_text(copy.read_text().replace("%load_ext", "%reload_ext"))
    reopened = lab.open("copy.ipynb")
    for trusted in (False, True):
        if trusted:
            reopened.trust()
        static = reopened.page.locator(".jt-static").last
        for words in ("Succeeded", "hello from 0", MARKUP):
            expect(static).to_contain_text(words)
        expect(static.locator("img")).to_be_visible()
        assert static.locator("img").evaluate("image => image.naturalWidth") > 0
        expect(reopened.page.locator(".jp-Notebook")).not_to_contain_text("model not found")
    assert reopened.page.evaluate("window.injected") is None
    reopened.close()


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
    expect(cell.locator(".job tr", has_text="python")).to_have_text(re.compile(r"python(3\.\d+\.\d+)\1"))


def test_the_launcher_runs_a_job_that_the_table_opens_stops_and_deletes(notebook):
    form = notebook.start(
        "import time\n"
        "def train(lr=0.1):\n"
        "    print('lr is', lr)\n"
        "    time.sleep(600)\n"
        "jt.launcher(train, name='launched')"
    )
    form.get_by_label("lr").fill("0.25")
    expect(form.locator(".widget-html pre")).to_have_text("%%jaxtrain --arg lr=0.25 --name launched")
    form.locator("button", has_text="Run").click()
    expect(form.locator(".job .log")).to_have_text("lr is 0.25")

    table = notebook.start("%jaxtrain jobs")
    row = table.locator(".jobs tr", has_text="launched")
    button(row, "Open").click()
    expect(table.locator(".job .log")).to_have_text("lr is 0.25")
    button(row, "Stop").click()
    button(row, "Confirm stop").click()
    expect(row.locator(".badge")).to_have_text("Cancelled")
    expect_status(table, "Cancelled")
    button(row, "Delete").click()
    button(row, "Confirm delete").click()
    expect(row).to_have_count(0)
    expect(table.locator(".job")).to_have_count(0)
    assert "launched" not in [job.name for job in jt.jobs()]

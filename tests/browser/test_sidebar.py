"""The sidebar and its tabs: sweeps, sessions, running again, and the launcher's saved copy."""

import re

from playwright.sync_api import expect

import jaxtrain_nb as jt
from tests.views.streams import next_trial, sweep_of
from tests.waiting import wait_until

from .conftest import SETUP
from .test_live import button, confirm, expect_status, saved_html


def row_of(sidebar, name):
    return sidebar.locator("li").filter(has=button(sidebar.page, name))


def test_a_sweep_halts_ends_and_opens_its_trials(notebook):
    sidebar, page = notebook.sidebar(), notebook.page
    sweep = sweep_of("learning-rates-of-the-small-model-2", [0.1, 0.01, 0.001])
    next_trial(sweep, age=600).report(0, range(3), loss=float).add(
        0, "failure", cause="exception", message="raised FloatingPointError: the loss is not finite"
    ).end("failed")
    next_trial(sweep).report(0, [*range(9)] * 3, loss=lambda step: 20 - step).end()
    row, tab = row_of(sidebar, sweep.record.name), page.locator(".jt-tab")
    expect(row).to_contain_text(re.compile(r"Halted.*1\swaiting.*%jaxtrain resume learning"))
    button(row, "2 trials").click()
    expect(row_of(sidebar, sweep.trial_name(1))).to_contain_text("lr=0.01")
    button(row, sweep.record.name).click()
    expect(tab.locator(".reason")).to_contain_text("the loss is not finite")
    next_trial(sweep).report(0, range(9), loss=lambda _: 7).end()
    expect(
        page.locator(".jp-toast-message", has_text="ended after 10 min: 1 failed, 2 succeeded")
    ).to_be_visible()
    button(tab, "loss").click()
    expect(tab.locator("tbody th")).to_have_text([sweep.trial_name(index) for index in (2, 1, 0)])
    button(tab, sweep.trial_name(0)).click()
    expect(tab.locator(".cause")).to_be_visible()
    confirm(row, "Delete")
    expect_status(tab.filter(has=page.locator(".job")), "Deleted")
    expect(tab.locator(".comparison .notice")).to_contain_text("has been deleted")
    for each in (2, 1):
        expect(tab).to_have_count(each)
        page.locator(".lm-TabBar-tab", has_text=sweep.record.name).last.click(button="middle")
    notebook.command("apputils:dismiss-notification")


def test_a_sessions_tab_has_its_cells_and_variables(notebook):
    notebook.run("%%jaxtrain --session shown\nimport numpy as np\nweights = np.zeros((100, 10))")
    sidebar, tab = notebook.sidebar(), notebook.page.locator(".jt-tab")
    button(sidebar, "shown").click()
    expect(tab.locator("tr", has_text="weights")).to_have_text(re.compile(r"float64\[100, 10\].*(kB|KB|KiB)"))
    expect(tab.locator("tr", has_text="import numpy as np")).to_contain_text("Succeeded")
    expect(tab.locator(".pace")).to_contain_text("idle, and pauses in")
    session = jt.attach("shown").id
    confirm(row_of(sidebar, "shown"), "Stop")
    confirm(row_of(sidebar, "shown"), "Delete")
    expect_status(tab, "Deleted")
    assert not [job for job in jt.jobs() if job.record.session == session]
    notebook.page.locator(".lm-TabBar-tab", has_text="shown").click(button="middle")


def test_the_launcher_keeps_running_jobs_in_sight_and_saves_their_results(notebook):
    form = notebook.start(
        "import time\n"
        "def nap(seconds=600):\n"
        "    print('naps for', seconds)\n"
        "    time.sleep(seconds)\n"
        "jt.launcher(nap, name='nap')"
    )
    form.locator("button", has_text="Run").click()
    expect(form.locator(".job .log")).to_have_text("naps for 600")
    form.get_by_label("seconds").fill("0")
    form.locator(".jt-launcher button").click()
    expect(form.locator(".job header .badge")).to_have_text(["Succeeded", "Running"])
    expect(form.locator(".jt-launcher-copy")).to_be_hidden()
    confirm(form.locator(".job").last, "Stop")
    wait_until(lambda: "Cancelled" in saved_html(notebook)[-1])
    button(form.locator(".job").first, "Run again").click()
    expect(form.locator(".below .job .log")).to_have_text("naps for 0")
    notebook.restart_kernel()
    notebook.save()
    notebook.reload()
    copy = form.locator(".jt-launcher-copy")
    expect(copy).to_be_visible()
    expect(copy).to_contain_text(re.compile("--arg seconds=0.*Succeeded.*naps for 0.*Cancelled", re.S))
    expect(form.get_by_text("model not found")).to_be_hidden()
    notebook.run(SETUP)

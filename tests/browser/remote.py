"""The sidebar with jobs on another backend. The suites that have a cluster or hosts run this."""

import shlex

from playwright.sync_api import expect

import jaxtrain_nb as jt

from ..waiting import wait_until
from .lab import running_lab


def row_of(sidebar, name):
    return sidebar.locator("li").filter(has=sidebar.page.get_by_role("button", name=name, exact=True))


def press_and_confirm(row, label):
    """The button asks again, and ignores a second press that could be half of a double-click."""
    button = row.get_by_role("button", name=label, exact=True).element_handle()
    button.click()
    row.page.wait_for_timeout(600)
    button.click()


def use_the_sidebar(folder, options, holds_compute):
    """The kernel is shut down, so it is the server that follows the jobs and stops them."""
    line = shlex.join(f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    with running_lab(folder) as lab:
        notebook = lab.open("remote.ipynb")
        notebook.run("%load_ext jaxtrain_nb")
        sidebar = notebook.sidebar()
        notebook.run(f"%%jaxtrain {line} --name brief --keep-warm 10m\n6 * 7")
        expect(row_of(sidebar, "brief")).to_contain_text("Succeeded")
        warm = sidebar.locator('li[data-kind="warm nodes"]')
        expect(warm).to_contain_text("Idle")

        notebook.run(f"%%jaxtrain {line} --name lasting --nodes 2 --detach\nimport time\ntime.sleep(600)")
        notebook.shut_down_kernel()
        lasting = row_of(sidebar, "lasting")
        expect(lasting).to_contain_text("Running")
        expect(lasting).to_contain_text(options["backend"])
        press_and_confirm(lasting, "Stop")
        expect(lasting).to_contain_text("Cancelled")
        press_and_confirm(warm, "Stop")
        expect(warm).to_have_count(0)

        jobs = [jt.attach(name) for name in ("brief", "lasting")]
        wait_until(lambda: not any(map(holds_compute, jobs)))
        for job in jobs:
            press_and_confirm(row_of(sidebar, job.name), "Delete")
            expect(row_of(sidebar, job.name)).to_have_count(0)
        assert notebook.errors == []

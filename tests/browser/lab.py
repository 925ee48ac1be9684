"""Drives a real JupyterLab or Notebook 7 in Chromium, as a person does."""

import json
import os
import re
import secrets
import shutil
import sys
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.jupyter import running_server

PATIENCE_MS = int(os.environ.get("JAXTRAIN_TEST_PATIENCE_MS", 120_000))
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_NOTEBOOK = "window.jupyterapp.shell.currentWidget"


@contextmanager
def running_lab(folder, scale=1, **environment):
    """A server on loopback that keeps everything under `folder`, and a browser."""
    for name, settings in _SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    command = [
        *(sys.executable, "-m", "jupyterlab", "--expose-app-in-browser"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--ServerApp.base_url=/user/ada/",  # As on JupyterHub.
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
    ]
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "There is no chromium on PATH. tests/browser/run.sh installs it."
    with running_server(folder, command, **environment) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        context = browser.new_context(viewport={"width": 1100, "height": 1400}, device_scale_factor=scale)
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield Lab(folder, context, server)
        browser.close()


class Lab:
    def __init__(self, folder, context, server):
        self.folder, self._context, self._server = folder, context, server

    def add_kernel(self, name, **environment):
        spec = {"argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]}
        path = self.folder / "data" / "kernels" / name / "kernel.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**spec, "display_name": name, "language": "python", "env": environment}))

    def open(self, name, kernel="python3", notebook7=False):
        """Open a notebook in a page of its own. One that does not exist is made."""
        path = self.folder / "notebooks" / name
        if not path.exists():
            metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
            nbformat.write(
                nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=metadata), path
            )
        app = "notebooks" if notebook7 else f"lab/workspaces/{secrets.token_hex(4)}/tree"
        url = f"{self._server['url']}{app}/{name}"
        return Notebook(self._context.new_page(), f"{url}?token={self._server['token']}", path)


class Notebook:
    def __init__(self, page, url, path):
        self.page, self._url, self.path = page, url, path
        self.errors = []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: self._note(error.stack or ""))
        page.on("console", lambda said: said.type == "error" and self._note(said.text))
        self.reload()

    def _note(self, error):
        if re.search("blob:|anywidget|extensions/jaxtrain-nb", error):
            self.errors.append(error)

    def command(self, name):
        self.page.evaluate("name => void window.jupyterapp.commands.execute(name)", name)

    def sidebar(self):
        self.command("jaxtrain:show-jobs")
        return self.page.locator(".jt-sidebar")

    def hide_sidebar(self):
        self.page.evaluate("window.jupyterapp.shell.collapseLeft()")

    def shut_down_kernel(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")

    def reload(self):
        """Load the page again. Whatever was not saved is gone from it."""
        self.page.goto(self._url)
        self.page.wait_for_function(f"window.jupyterapp && {_NOTEBOOK}?.sessionContext?.session?.kernel")
        self.page.evaluate("window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def clear(self):
        """Remove all cells, and interrupt any that is running."""
        self.page.evaluate(
            f"""async () => {{
                const {{ content, sessionContext }} = {_NOTEBOOK};
                const {{ kernel }} = sessionContext.session;
                if (kernel.status === "busy") await kernel.interrupt();
                content.model.sharedModel.insertCell(0, {{cell_type: "code"}});
                content.model.sharedModel.deleteCellRange(1, content.model.cells.length);
            }}"""
        )

    def cell_count(self):
        return self.page.locator(".jp-Notebook .jp-Cell").count()

    def add(self, source):
        """Add a last cell, select it and return it."""
        index = self.page.evaluate(
            f"""source => {{
                const notebook = {_NOTEBOOK}.content;
                const index = notebook.model.cells.length;
                notebook.model.sharedModel.insertCell(index, {{cell_type: "code", source}});
                notebook.activeCellIndex = index;
                notebook.deselectAll();
                return index;
            }}""",
            source,
        )
        self.cell(index).evaluate("cell => cell.scrollIntoView()")
        return self.cell(index)

    def run_selected(self):
        self.page.wait_for_function(f"{_NOTEBOOK}.sessionContext.isReady")
        self.command("notebook:run-cell")

    def start(self, source):
        """Run the source in a new last cell, without waiting. Returns the cell."""
        cell = self.add(source)
        self.run_selected()
        return cell

    def finish(self, cell):
        """Wait for the cell to end, and return what it printed or raised."""
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        return "".join(cell.locator(".jp-RenderedText").all_inner_texts()).strip()

    def run(self, source):
        return self.finish(self.start(source))

    def is_blocked_in(self, cell):
        return "*" in cell.locator(".jp-InputPrompt").inner_text()

    def kernel_status(self):
        return self.page.evaluate(f"{_NOTEBOOK}.sessionContext.session.kernel.status")

    def restart_kernel(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.restartKernel()")

    def save(self):
        """Save, and return the file's notebook."""
        self.page.evaluate(f"{_NOTEBOOK}.context.save()")
        return nbformat.read(self.path, 4)

    def trust(self):
        assert not self.page.evaluate(f"{_NOTEBOOK}.model.cells.get(1).trusted")
        self.command("notebook:trust")
        self.page.locator(".jp-Dialog").get_by_role("button", name="Trust").click()
        self.page.wait_for_function(f"{_NOTEBOOK}.model.cells.get(1).trusted")

    def set_theme(self, name):
        theme = f"JupyterLab {name}"
        self.page.evaluate(
            "theme => window.jupyterapp.commands.execute('apputils:change-theme', {theme})", theme
        )
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", theme)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def close(self):
        self.shut_down_kernel()
        self.page.close()

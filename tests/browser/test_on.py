"""`%jaxtrain on`, as it looks."""

from playwright.sync_api import expect

BARS = """from tqdm.auto import tqdm
import time
for _ in tqdm(range(3), "outer"):
    for _ in tqdm(range(5), "inner", leave=False):
        time.sleep(0.05)
"""


def test_tables_bars_and_a_jobs_html_look_as_in_the_kernel(notebook):
    page = notebook.start("%%jaxtrain\nfrom IPython.display import Markdown\ndisplay(Markdown('**strong**'))")
    expect(page.locator(".jp-RenderedMarkdown strong")).to_have_text("strong")
    notebook.finish(page)
    notebook.run("%jaxtrain on --nodes 2")
    try:
        table = notebook.start("import numpy as np, pandas as pd\npd.DataFrame(np.eye(2, 12))")
        notebook.finish(table)
        expect(table.locator("table.dataframe thead th")).to_have_count(13)
        expect(table.locator(".jp-OutputArea-child")).to_have_count(1)
        bars = notebook.run(BARS)
        assert (bars.startswith("outer: 100%"), bars.count("|"), "inner" in bars) == (True, 2, False)
    finally:
        notebook.run("%jaxtrain off")

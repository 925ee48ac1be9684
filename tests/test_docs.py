import re

import pytest

import jaxtrain_nb as jt
from jaxtrain_nb.cli import verbs
from jaxtrain_nb.options.definitions import DEFINITIONS, flag_of

from .manual import CLUSTER_PAGES, ROOT, blocks, run_page

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs" / "reference.md"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.name not in CLUSTER_PAGES], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, empty_home):
    run_page(page, tmp_path)  # Each cell is checked for errors, and the examples hold assertions.


def test_the_reference_has_every_option_verb_and_public_name():
    text = REFERENCE.read_text()
    wanted = [*map(flag_of, DEFINITIONS), *(f"jt.{name}" for name in jt.__all__), *verbs.VERBS]
    assert set(wanted) - set(re.findall(r"`([\w.-]+)", text)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []

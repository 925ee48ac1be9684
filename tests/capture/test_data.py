"""Data that a job finds by a path, when it runs in a folder of its own."""

import numpy as np
import pytest

SUMS = """%%jaxtrain {options}
import glob
from pathlib import Path
import numpy as np
{expression}
"""


@pytest.fixture(scope="module")
def apart(kernel, tmp_path_factory):
    """Runs a cell with an --include from outside, which gives a local job a folder of its own."""
    outside = tmp_path_factory.mktemp("outside")
    (outside / "vocabulary").mkdir()
    (outside / "vocabulary" / "words.txt").write_text("one two")
    for folder in ("digits", "more/deep", "computed"):
        (kernel.folder / folder).mkdir(parents=True)
        np.save(kernel.folder / folder / "a.npy", 3)

    def run(expression, **how):
        return kernel.run(
            SUMS.format(options=f"--include {outside}/vocabulary", expression=expression), **how
        )

    run.outside = outside
    return run


def test_an_include_from_outside_is_found_by_its_last_part_and_listed_folders_come_along(kernel, apart):
    kernel.run("ROOT = 'more'")
    cell = apart(
        "open('vocabulary/words.txt').read(), glob.glob('digits/*.npy'), "
        "[int(np.load(each)) for each in (Path(ROOT) / 'deep').rglob('*.npy')], glob.glob('nowhere/*')"
    )
    assert kernel.value("_job.result()") == ("one two", ["digits/a.npy"], [3], [])
    assert "Warning" not in cell.text


def test_a_listed_folder_that_has_stayed_behind_is_named(apart):
    cell = apart("glob.glob('COMPUTED'.lower() + '/*.npy')")
    assert "found nothing in computed/*.npy" in cell.text
    assert "Add `--include computed`" in cell.text


def test_two_includes_with_one_last_part_are_refused(kernel, apart):
    (apart.outside / "digits").mkdir()
    assert "and so would" in kernel.run(f"%%jaxtrain --include {apart.outside}/digits\n1", fails=True).error


def test_a_data_set_that_is_mapped_from_disk_travels(kernel, apart):
    kernel.run(
        "import datasets, shutil\n"
        "datasets.Dataset.from_dict({'x': list(range(10))}).save_to_disk('saved')\n"
        "data = datasets.load_from_disk('saved').rename_column('x', 'y').select(range(2, 5))"
    )
    apart("list(data['y']), 'saved' in data.cache_files[0]['filename'].split('/'), data")
    assert kernel.value("_job.result()[:2]") == ([2, 3, 4], False)
    assert kernel.value("list(_job.result()[2]['y'])") == [2, 3, 4]
    kernel.run(
        "from jaxtrain_nb.shipping import mapped; limit, mapped.BY_PATH_BYTES = mapped.BY_PATH_BYTES, 10"
    )
    plan = kernel.run("%%jaxtrain --dry-run\nlen(data)").text
    kernel.run("mapped.BY_PATH_BYTES = limit")
    assert "data-00000-of-00001.arrow. On a cluster, the nodes must have them at those paths" in plan


@pytest.mark.parametrize(("extra", "is_spared"), [("", True), ("import os\nos.environ['SET'] = '1'", False)])
def test_a_packages_function_spares_the_ranks_its_other_libraries_if_importing_only_defines(
    kernel, extra, is_spared
):
    name = f"mine_{is_spared}".lower()
    (kernel.folder / name).mkdir()
    (kernel.folder / name / "__init__.py").write_text(f"from . import plots, losses\n{extra}")
    (kernel.folder / name / "plots.py").write_text("import pandas\nclass Frame(pandas.DataFrame): pass")
    (kernel.folder / name / "losses.py").write_text(
        "import numpy as np\nSCALE = 2\ndef _sq(x): return np.square(x)\ndef loss(x): return SCALE * _sq(x)"
    )
    kernel.run(f"import importlib; importlib.invalidate_caches()\nfrom {name}.losses import loss")
    kernel.run("%%jaxtrain\nimport sys\nint(loss(3)), 'pandas' in sys.modules")
    assert kernel.value("_job.result()") == (18, not is_spared)

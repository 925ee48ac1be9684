"""Jobs and warm nodes on the hosts, in a real browser."""

import pytest

from ..browser.remote import use_the_sidebar


@pytest.mark.parametrize("backend", ["ssh", "slurm"])
def test_the_sidebar_follows_stops_and_deletes(site, backend, empty_home, tmp_path):
    options = {"ssh": site.ssh, "slurm": {**site.slurm, "workdir": site.folder()}}[backend]
    use_the_sidebar(tmp_path, options, site.holds_compute)

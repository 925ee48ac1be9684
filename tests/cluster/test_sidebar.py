"""Jobs and warm nodes in pods, in a real browser."""

from ..browser.remote import use_the_sidebar


def test_the_sidebar_follows_stops_and_deletes(site, empty_home, tmp_path):
    use_the_sidebar(tmp_path, site.options("kubernetes"), site.holds_compute)

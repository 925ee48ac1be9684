"""A widget with nothing to tell must not keep its kernel from being culled."""

from .conftest import Listener
from .streams import Stream


def test_a_resting_widget_falls_silent_until_a_job_comes(empty_home, tmp_path):
    with Listener(tmp_path) as lab:
        lab.run(
            "%load_ext jaxtrain_nb\nfrom jaxtrain_nb.notebook import panel, panels\npanel._SILENT_AFTER = -1"
        )
        lab.run("%jaxtrain jobs\n(view,) = panels.current().open.values()\nview.update()")
        lab.until(lambda: any(said.get("silent") for _, said in lab.said()))
        count = len(lab.updates())
        lab.run("view._due = view._earliest = 0\nview.presenter.refresh(); view.poll()")
        assert len(lab.updates()) == count
        stream = Stream("news").begin().write()
        lab.wait_for(lambda parts: "news" in str(parts))
        stream.end()

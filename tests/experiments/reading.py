"""Reads exported metrics back with TensorBoard's own code."""

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data


def _opened(folder):
    return EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()


def scalars(folder):
    events = _opened(folder)
    return {
        tag: [(each.step, each.value) for each in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def parameters(folder):
    content = _opened(folder).PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
    values = parse_session_start_info_plugin_data(content).hparams
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in values.items()}

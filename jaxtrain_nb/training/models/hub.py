"""Weights from the Hugging Face hub."""

import json
from pathlib import Path

from .weight_files import INDEX, SINGLE_FILE


def download(name: str) -> Path:
    """The folder of a model's weights in this node's cache. Its ranks share one download."""
    try:
        import huggingface_hub
        from huggingface_hub import errors
    except ModuleNotFoundError:
        message = f"{name} is no file or folder here, and the Hugging Face hub needs huggingface_hub."
        raise ModuleNotFoundError(message, name="huggingface_hub") from None

    try:
        try:
            return Path(huggingface_hub.hf_hub_download(name, SINGLE_FILE)).parent
        except errors.EntryNotFoundError:  # A large model is in several files.
            index = Path(huggingface_hub.hf_hub_download(name, INDEX))
        for file in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
            # The folder is named for the commit, so all files are of one version.
            huggingface_hub.hf_hub_download(name, file, revision=index.parent.name)
        return index.parent
    except errors.GatedRepoError:
        raise PermissionError(
            f"{name} is a gated model. Accept its terms on its page at Hugging Face, and give the job your "
            "token as HF_TOKEN, with `--env` or `--secret`."
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise FileNotFoundError(
            f"{name} is neither a file or folder on this node, nor a model on the Hugging Face hub. "
            "Check the name. For a private model, give the job your token as HF_TOKEN."
        ) from None
    except errors.LocalEntryNotFoundError as error:
        raise ConnectionError(
            f"{name} is no file or folder on this node, and cannot be had from Hugging Face. If the nodes "
            "cannot reach the hub, download the model to a folder or a bucket that they can, and name that."
        ) from error
    except errors.EntryNotFoundError:
        raise FileNotFoundError(
            f"{name} has no {SINGLE_FILE} on the Hugging Face hub, nor all files of an index. If its weights "
            "have another name or format, download or convert them, and name the file."
        ) from None

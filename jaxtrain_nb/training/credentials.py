"""The credentials that a cloud's own tools accept, and TensorStore does not."""

import configparser
import json
import os
from contextlib import suppress
from pathlib import Path

_GOOGLE_TYPES = ("authorized_user", "service_account")
_ONCE = "Credentials are looked for once in a process, so restart the kernel after you have logged in."


def check_google() -> None:
    """Raises OSError for a file that TensorStore would pass over, to use the machine's own account."""
    folder = os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud"
    path = (
        os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or f"{folder}/application_default_credentials.json"
    )
    kind = None
    with suppress(OSError, ValueError, AttributeError):  # TensorStore reports a file that it cannot read.
        kind = json.loads(Path(path).expanduser().read_bytes()).get("type")
    if kind and kind not in _GOOGLE_TYPES:
        raise OSError(
            f"{path} holds credentials of the type {kind}, which TensorStore cannot use. Run `gcloud auth "
            "application-default login` without impersonation, or name a service account's key in "
            "GOOGLE_APPLICATION_CREDENTIALS."
        )


def advice(scheme: str) -> str:
    """For a request that was denied."""
    if scheme == "s3" and (profile := _sso_profile()):
        return (
            f"The AWS profile {profile} logs in by SSO, which TensorStore cannot do. Set the variables that "
            "`aws configure export-credentials --format env` prints."
        )
    return _ONCE


def _sso_profile() -> str | None:
    if os.environ.get("AWS_ACCESS_KEY_ID"):
        return None
    name, config = os.environ.get("AWS_PROFILE") or "default", configparser.RawConfigParser()
    with suppress(configparser.Error, ValueError):  # AWS's own tools report a file that they cannot read.
        config.read(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config"), "utf-8")
    sections = [each for each in (name, f"profile {name}") if config.has_section(each)]
    return name if any(key.startswith("sso_") for each in sections for key in config[each]) else None

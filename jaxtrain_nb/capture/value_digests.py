"""The values that travel, as lines of a job's source. Two jobs' lines differ wherever their values do."""

import re
from typing import Any

from ..shipping import arrays
from ..shipping.sync.fingerprints import fingerprint
from . import array_files, describing

# As a key that was typed at a prompt looks, whatever its variable is called.
_RANDOM = re.compile(r"'(?=[^']*\d)(?=[^']*[A-Za-z])[A-Za-z0-9+=]{24,}'")


def line_for(name: str, value: Any, token: Any) -> str:
    """`token` is what a scan has made of the value. One that cannot be written out gets a digest."""
    kind = describing.kind_of(value)
    text = _RANDOM.sub("<redacted>", describing.show(name, value)) if kind == "value" else f"<{kind}>"
    is_whole = describing.value_of(text) is not text
    # A short secret could be found again from its digest.
    if is_whole or (text == "<redacted>" and describing.names_a_secret(name)):
        return f"{name} = {text}"
    return f"{name} = {text}  # {fingerprint(token, _of_device_array)[0][:8]}"


def _of_device_array(array: Any) -> Any:
    return arrays.form_of(array), array_files.digest(arrays.to_host(arrays.without_key_type(array)))

"""What a front end would show under cells, once their messages have been applied."""

import re

# Addresses, the ids that pandas makes up, and times.
_ACCIDENTS = re.compile(r"0x[0-9a-f]+|T_[0-9a-f]{5}|[\d.e+]+ [mμn]?s\b|[\d,]+ loops?")


def final_outputs(cells):
    """For each cell, the kind of each output that is not empty, and its bundle or its text."""
    shown, by_id = [], {}
    for cell in cells:
        shown.append(outputs := [])
        for message in cell.messages:
            kind, content = message["msg_type"], message["content"]
            display_id = content.get("transient", {}).get("display_id")
            if kind == "clear_output":
                outputs.clear()
            elif kind == "stream" and outputs and outputs[-1][0] == content["name"]:
                outputs[-1][1] += content["text"]
            elif kind == "stream":
                outputs.append([content["name"], content["text"]])
            elif kind == "update_display_data":
                by_id[display_id][1] = content["data"]
            elif kind in ("display_data", "execute_result"):
                outputs.append(by_id.setdefault(display_id or object(), [kind, content["data"]]))
    return [[tuple(each) for each in outputs if each[1]] for outputs in shown]


def comparable(output):
    """A picture counts by its type alone, since the kernel draws with settings of its own."""
    kind, content = output
    if isinstance(content, str):
        return kind, _ACCIDENTS.sub("*", content.replace("\r\n", "\n"))
    texts = {mime: "" if mime == "image/png" else str(data) for mime, data in content.items()}
    return kind, {mime: _ACCIDENTS.sub("*", text) for mime, text in texts.items()}

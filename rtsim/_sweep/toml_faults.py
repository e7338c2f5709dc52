"""Say what is wrong with a line of TOML, in the terms of whoever typed it."""

import re
import tomllib

# The first pattern that a line matches gives the advice.
_ADVICE = {
    r"[“”„‘’]": 'Quotes must be straight ones, as in "text".',
    r"[\xa0\u2000-\u200b\u202f\ufeff\x00-\x08\x1a]": "It holds an invisible character; retype it.",
    r"[−–]": "A minus must be a plain hyphen.",
    r'"[^"]*\\': "In a path, write / for each backslash, or put it in 'single quotes'.",
    r"^\s*(;|//|%)|\s(;|//|%)": "A comment begins with #.",
    r"^\s*[\w.]+\s*:": "A key is followed by =, not by a colon.",
    r"=\s*[-+]?\d+,\d+\s*(#|$)": "The decimal mark is a point, and a list needs [brackets].",
    r"=.*\b(True|False|TRUE|FALSE|yes|no)\b": "Write true or false, in small letters.",
    r"=.*([^\w\"']\.\d|\d\.(?!\w))": "A decimal point needs a digit on each side, as in 0.5.",
    r"=[\s\[]*0\d": "A number cannot begin with a zero.",
    r"=\s*(#|$)": "The key has no value; give one, or delete the line.",
    r"=\s*\[.*(;|\d\s+[-\d]|\"\s+\")": "Commas part the items of a list.",
    r"""^[^"'#]*("[^"]*"[^"'#]*)*("[^"]*|'[^']*)$""": "A quotation is not closed.",
    r"=[\s\[]*[A-Za-z*/~.]": 'Text needs quotes, as in "text".',
    r"^[^=\[#]+$": "A line must be key = value, a [table] or a # comment.",
    r"=[^\[{]*,": "A list needs [brackets], and each key a line of its own.",
}
_GENERAL = "Check the brackets, commas and quotes there and on the line before."


def explained(error: tomllib.TOMLDecodeError, text: str) -> str:
    lines = text.rstrip().split("\n")
    place = re.search(r"line (\d+)", said := str(error))
    number = min(int(place[1]), len(lines)) if place else len(lines)
    line = lines[number - 1][:200]
    if said.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        advice = "That key or table is given twice; keep one."
    else:
        advice = next((own for sign, own in _ADVICE.items() if re.search(sign, line)), _GENERAL)
    return f"line {number}, {line.strip()!r}, is not TOML ({said.partition(' (at')[0]}). {advice}"

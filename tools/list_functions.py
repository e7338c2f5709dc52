"""Write csrc/function_list.h from the table in rtsim/_graph/functions.py.

The build runs it before rtsim or NumPy can be imported, so it reads the table as text.
"""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADER = ROOT / "csrc" / "function_list.h"


def header_text() -> str:
    table = ast.parse((ROOT / "rtsim" / "_graph" / "functions.py").read_text("utf-8"))
    calls = (node for node in ast.walk(table) if isinstance(node, ast.Call))
    rows = [call.args[:2] for call in calls if ast.unparse(call.func) == "Function"]
    entries = ["X({}, {})".format(*map(ast.literal_eval, row)) for row in rows]
    return (
        "/* Written by tools/list_functions.py: each function's name and number of operands. */\n"
        "#pragma once\n\n" + " \\\n    ".join(["#define RT_EACH_FUNCTION(X)", *entries]) + "\n"
    )


# An unchanged header keeps its date, which spares a build.
if __name__ == "__main__" and not (HEADER.exists() and HEADER.read_text() == header_text()):
    HEADER.write_text(header_text())

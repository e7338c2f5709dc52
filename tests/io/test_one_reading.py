"""A table gives its one reading, or a question whose answer gives it."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rtsim as rt

SPACED = pd.DataFrame({"pump": [1.5, 1.6], "tank level": [7.5, 7.6]})
NOTES = pd.DataFrame({"note": ["start", "#2 valve open", "end"], "u": [1.0, 2.0, 3.0]})
RECORD = pd.DataFrame([[0.25, 7.5, 1.5], [0.75, 7.25, 2.5]])
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
    "***End_of_Header***\t\t\t\nX_Value\tPump\tLevel\tComment\n0.0\t1.5\t7.5\n0.5\t1.6\t7.6\n"
)
RIGOL = "X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-2e-3,1e-3\n0,1.5,7.5,\n1,1.6,7.6,\n"
CAMPBELL = (
    '"TOA5","rig","CR1000","1234"\n"TIMESTAMP","RECORD","u"\n"TS","RN","V"\n"","","Smp"\n'
    '"2024-01-01 00:00:00",0,1.5\n"2024-01-01 00:00:01",1,1.6\n'
)
CLEAR = {
    "utf-8": ("t,Δp\n0,0.5\n1,1.5\n", "Δp", [0.5, 1.5]),
    "utf-8 that looks like utf-7": ("+AGE-,BM\n0,0.5\n1,1.5\n", "+AGE-", [0, 1]),
    "utf-8 far down": ("u,n\n" + "1.5,a\n" * 40_000 + "2.5,é\n", "u", [1.5] * 40_000 + [2.5]),
    "two spellings of micro": ("t,I (µA),µ\n0,1,5\n1,2,6\n", "μ", [5, 6]),
    "a code page": ("t;Vazão (m³/h)\n0;0,5\n1;1,5\n".encode("cp1252"), "Vazão", [0.5, 1.5]),
    "temperature is not time": ("t,T (K)\n0,293.5\n1,294.5\n", "T", [293.5, 294.5]),
    "time is not temperature": ("T,t (s)\n293.5,0\n294.5,1\n", "t", [0, 1]),
    "pandas's made-up header": (RECORD.to_csv(), 1, [0.25, 0.75]),
    "the same by name": (RECORD.to_csv(), "1", [7.5, 7.25]),
    "the same without an index": (RECORD.to_csv(index=False), 1, [7.5, 7.25]),
    "a count from zero": ("0,1,2\n3,4,5\n", 1, [1, 4]),
    "channels named by number": ("x,2,4\ns,V,V\n0.0,1.5,7.5\n0.1,1.6,7.6\n", "2", [1.5, 1.6]),
    "the same without units": ("t,101,102\n0,1.5,7.5\n1,1.6,7.6\n", "102", [7.5, 7.6]),
    "a quoted hash": (NOTES.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC), "u", [1, 2, 3]),
    "capitals after a hash": ("#T,U\n0,1\n#TODO\n####\n1,2\n", "T", [0, 1]),
    "no units": ("t,u\n-,-\n0,1\n", "u", [1]),
    "a name like a value": ("t,true,guess\n0,1,5\n1,2,6\n", 2, [5, 6]),
    "R's row names": ('"t" "u"\n"1" 0 1.5\n"2" 1 2.5\n', "u", [1.5, 2.5]),
    "digits in a remark": ("0,1.5,pump 12345678 on\n1,2.5,pump 12345678 on\n", 1, [1.5, 2.5]),
    "the same before a tab": ("pump 1234\t1.5\npump 1234\t2.5\n", 1, [1.5, 2.5]),
    "whole numbers after stamps": ("2024-01-01 10:00:00,512\n2024-01-01 10:00:01,7\n", 1, [512, 7]),
    "a DOS file": ("t,u\r\n0,1\r\n\x1a", "u", [1]),
    "a German error": ("k;u\n1,5;7\n#NV;8\n2,5;9\n", "u", [7, 8, 9]),
    "a row commented out": ("t,u\n0,1\n#1,9\n2,3\n", "u", [1, 3]),
    "LabVIEW": (LABVIEW, "Level", [7.5, 7.6]),
    "LabVIEW by index": (LABVIEW, 2, [7.5, 7.6]),
    "an oscilloscope": (RIGOL, "CH1", [1.5, 1.6]),
    "an oscilloscope by index": (RIGOL, 1, [1.5, 1.6]),
    "a Campbell logger": (CAMPBELL, "u", [1.5, 1.6]),
    "settings that name a column": ("Channel,u\nGain,2\n\nt,u,y\n0,1,5\n1,2,6\n", "u", [1, 2]),
    "settings above a header": ("rate,100\ngain,2\nt,u\n0,1.5\n1,1.6\n", 1, [1.5, 1.6]),
    "a short row": ("t,u,y\n0,1,7\n1,2\n2,3,9\n", "u", [1, 2, 3]),
    "a remark after a bare row": ("0,1.5\n1,1.6,valve open\n2,1.7\n", 1, [1.5, 1.6, 1.7]),
    "an unread list": ('t,m,valves\n0,1.250,1\n1,1.375,"1,2"\n', "m", [1.25, 1.375]),
    "an unread column that agrees": ("t\tm\n0,5\t1,250\n1,5\t1,375\n", "m", [1.25, 1.375]),
    "a total": ("t,u\n0,1\n1,2\n2,3\n\nTotal,6\nMean,2\n", "u", [1, 2, 3]),
    "a closing remark": ("t,u\n0,1\n1,2\nEnd of log\n", "u", [1, 2]),
    "modes named like totals": ("mode,u\nmin,1\nmax,2\nmin,3\n", "u", [1, 2, 3]),
    "an empty row that hides no step": ("t,u\n0,1\n1,2\n,\n2,3\n", "u", [1, 2, 3]),
    "a printed frame": (SPACED.to_string(), "pump", [1.5, 1.6]),
    "a printed name with a space": (SPACED.to_string(index=False), "tank level", [7.5, 7.6]),
    "names flush left": (
        "t    tank level  u\n0    7.5         1\n1    7.6         2\n",
        "u",
        [1, 2],
    ),
    "units between spaces": ("t (s) u (V)\n0 1.5\n1 1.6\n", "u", [1.5, 1.6]),
    "columns lined up by tabs": ("elapsed_time\tu\n0\t\t1.5\n1\t\t1.6\n", "u", [1.5, 1.6]),
    "markdown": ("| t | u |\n|---|---|\n| 0 | 1.5 |\n| 1 | 1.6 |\n", "u", [1.5, 1.6]),
    "truth values": ("t,on\n0,True\n1,False\n", "on", [1, 0]),
    "Python's csv on Windows": ("u\r\r\n1\r\r\n2\r\r\n", "u", [1, 2]),
    "decimal commas, bare": ("0,5;1,5\n1,5;2,5\n", 0, [0.5, 1.5]),
    "decimal commas and spaces": ("0,5 1,5\n1,5 2,5\n", 1, [1.5, 2.5]),
}
OCTAVE = "# name: u\n 1.5 1\n 1.6 1\n\n\n# name: y\n 7.5 2\n 7.6 2\n"
# The text, the column, the line that is named, the answer, and what that gives.
DOUBTFUL = {
    "settings": ("rate,100\ngain,2\n0.5,1.5\n0.6,1.6\n", 1, 1, {"skiprows": 2}, [1.5, 1.6]),
    "a label": ("start,1.4\n0.5,1.5\n0.6,1.6\n", 1, 1, {"header": None}, [1.4, 1.5, 1.6]),
    "labels above": ("a,1,\nb,2,\n5,3,x\n6,4,x\n", 1, 1, {"header": None}, [1, 2, 3, 4]),
    "a count of rows": ("2\n0.5 1.5\n0.6 1.6\n", 0, 1, {"skiprows": 1}, [0.5, 0.6]),
    "a unit of 1": ("t,u\ns,1\n0,1.5\n1,1.6\n", "u", 2, {"skiprows": [1]}, [1.5, 1.6]),
    "two made-up names": ("0,1\n0.25,7.5\n0.75,7.25\n", 1, 1, {"skiprows": 1}, [7.5, 7.25]),
    "two tables": (OCTAVE, 0, 4, {"skipfooter": 5}, [1.5, 1.6]),
    "two runs": ("t,u\n0,1\n1,2\nt,u\n0,3\n", "u", 4, {"skipfooter": 2}, [1, 2]),
    "two blocks": ("0 1\n1 2\n2 3\n\n\n0 4\n1 5\n", 1, 4, {"skipfooter": 0}, [1, 2, 3, 4, 5]),
    "a wider second table": ("t,u\n0,1\n1,2\n\nt,u,y\n0,3,1\n1,4,1\n2,5,1\n", "u", 1, {}, None),
    "a footer": ("t,u\n0,1\n1,2\nSamples,2\n", "u", 4, {"skipfooter": 1}, [1, 2]),
    "a bare total": ("t,u\n0,1\n1,2\n,3\n", "u", 4, {"skipfooter": 1}, [1, 2]),
    "a total under names": ("who,u\nA,1\nB,2\nTotal,3\n", "u", 4, {"skipfooter": 1}, [1, 2]),
    "a subtotal": ("t,u\n0,1\n1,2\nSum,3\n2,4\n", "u", 4, {"skiprows": [3]}, [1, 2, 4]),
    "an empty row": ("t,u\n0,1\n1,2\n,\n3,4\n", "u", 4, {"skiprows": [3]}, [1, 2, 4]),
    "an empty first cell": ("u\n\n1\n2\n", "u", 2, {"skiprows": [1]}, [1, 2]),
    "missing first readings": ("who,u\nA,\nA,NaN\nA,2\n", "u", 2, {"skiprows": [1]}, None),
    "a bad first reading": ("who,u\nA,oops\nA,1\nA,2\n", "u", 2, {"skiprows": [1]}, [1, 2]),
    "a reading out of range": ("u\n<0.1\n1\n", "u", 2, {"skiprows": [1]}, [1]),
    "one long row": (",".join(["1.5"] * 40), 0, 1, {"transposed": True}, [1.5] * 40),
    "a hash": (NOTES.to_csv(index=False), "u", 3, {"comment": ""}, [1, 2, 3]),
    "a cut line": ("t,u,y\n0,1.5,7\n1,2.5,8\n2,3.", "u", 4, {"skipfooter": 1}, [1.5, 2.5]),
    "a version": ("t;m;v\n0;1,250;2.1\n1;1,375;2.1\n", "m", 2, {"decimal": ","}, [1.25, 1.375]),
    "thousands": ("t;m\n0;1.250\n1;1.375\n", "m", 2, {"decimal": ","}, [1250, 1375]),
    "quoted thousands": ('t,m\n0.5,"1,250"\n', "m", 2, {"decimal": "."}, [1250]),
    "one column or two": ("1,5\n2,25\n", 0, 1, {"delimiter": ";"}, [1.5, 2.25]),
    "a cell lost between spaces": ("t  u    y\n0  1.5  7\n1       8\n", "u", 3, {}, None),
}


@pytest.mark.parametrize(("content", "column", "expected"), CLEAR.values(), ids=CLEAR)
def test_one_reading(read, content, column, expected):
    assert read(content, column, dt=1).values.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("content", "column", "line", "answer", "expected"), DOUBTFUL.values(), ids=DOUBTFUL
)
def test_a_question_and_its_answer(read, content, column, line, answer, expected):
    with pytest.raises(rt.InputError, match=rf"lines? {line}\b") as refusal:
        read(content, column, dt=1)
    assert all(f"{name}={value!r}" in str(refusal.value) for name, value in answer.items())
    if expected is not None:
        assert read(content, column, dt=1, **answer).values.ravel().tolist() == expected


def test_a_false_delimiter_does_not_stand_in(read):
    for content, column in [("0,5;1,5\n1,5;2,5\n", 2), ("Level, cm;x\n1,5;2\n2,5;3\n", "Level")]:
        with pytest.raises(rt.InputError, match="no column"):
            read(content, column)


def test_two_names_are_two_columns(read):
    with pytest.raises(rt.InputError, match="both match only its column 't'"):
        read("t,u\n0,1\n1,2\n", "T", time="t")


def test_times_join_the_runs_of_a_log(read):
    assert read("t,u\ns,V\n0,1\nt,u\ns,V\n1,2\n", "u", time="t").values.tolist() == [[1], [2]]


def test_options(read):
    text = "a;b\nT;ž\n1;2\n".encode("cp1250")
    assert read(text, "ž", encoding="cp1250", header=1).values.tolist() == [[2]]
    for options, message in [
        ({"encoding": "utf-8"}, "not text in the encoding 'utf-8'"),
        ({"encoding": "klingon"}, "klingon"),
        ({"header": 9}, "header=9 is past"),
        ({"header": "first"}, "header"),
        ({"delimiter": "ab"}, "one character"),
        ({"decimal": "'"}, "decimal must be"),
        ({"skiprows": -1}, "skiprows"),
        ({"skipfooter": 9}, "no rows"),
        ({"time_format": "weeks"}, "time_format"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            read(text, 1, **options)
    with pytest.raises(rt.InputError, match="encoding="):
        read(text, "ő")


JUNK = [
    "",
    "ok",
    "valve open",
    "n/a",
    "2.1",
    "1,2",
    "1.2.3",
    "#x3",
    "a;b",
    'a "b"',
    "12:30",
    "1,250",
]


@st.composite
def tables(draw):
    """A text in any layout of the manual, what to ask of it, and the numbers that it holds."""
    pick, rows = lambda *choices: draw(st.sampled_from(choices)), draw(st.integers(1, 6))
    delimiter, mark = pick(",", ";", "\t", "|", " "), pick(".", ".", ",")
    digits, group, scale = pick(0, 1, 3, 6), pick("", "", ",", "'"), pick(1, 30, 5000)
    values = np.random.default_rng(draw(st.integers(0, 2**32))).normal(0, scale, rows).round(digits)
    form = f"{'_' * bool(group)}.{digits}f"
    groups = {"_": ",."[mark == ","] if group == "," else group, ".": mark}
    texts = [format(value, form).translate(str.maketrans(groups)) for value in values]
    stamps = pd.date_range("2024-01-30 23:59:58", periods=rows, freq="2s")
    clock = pick(None, "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p")
    times = stamps.strftime(clock) if clock else [f"{2 * k}{mark}0" for k in range(rows)]
    columns = {"t": list(times), "u": texts}
    columns |= {f"note{i}": [pick(*JUNK) for _ in texts] for i in range(pick(0, 1, 2))}
    order = draw(st.permutations(list(columns)))
    has_header, quoting = draw(st.booleans()), pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    frame = pd.DataFrame(columns)[order]
    if delimiter == " ":
        frame = frame.replace("", "-")
    names = (
        [f"{name} (V)" if pick(True, False) else name for name in order] if has_header else False
    )
    lines = frame.to_csv(sep=delimiter, index=False, header=names, quoting=quoting).splitlines()
    if has_header:
        lines[1:1] = [delimiter.join("V" * len(order))] * pick(0, 0, 1, 2)
    if delimiter != " " and pick(True, False):
        lines = [line + delimiter for line in lines]
    lines[-1:-1] = pick([], [], [""], ["# a pause"]) * (rows > 1)
    text = pick("\n", "\r\n", "\r").join([*pick([], ["Run 3"], ["# made today", ""]), *lines, ""])
    asked = ("u", "t") if has_header and pick(True, False) else (order.index("u"), order.index("t"))
    content = text.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    # Thousands alone, against the delimiter's custom, cannot be told from decimals.
    decimal = mark if group == "," and digits == 0 else None
    return content, asked[0], pick(asked[1], None), values, decimal


@settings(max_examples=400)
@given(tables())
def test_random_tables_read_back_or_name_the_cause(tmp_path_factory, table):
    content, column, time, values, decimal = table
    (path := tmp_path_factory.getbasetemp() / "random.txt").write_bytes(content)
    try:
        signal = rt.read_signal(path, column, time=time, decimal=decimal)
    except rt.InputError as error:
        assert re.search(r"lines? \d+.*\b[a-z_]+=|no column|no rows", str(error))  # noqa: PT017
    else:
        assert signal.values.ravel().tolist() == values.tolist()
        assert signal.t.tolist() == [(1 if time is None else 2) * k for k in range(len(values))]

import numpy as np
import pytest

import rtsim as rt
from tests.support import random_dmm, random_rnn

PLAIN = "t,u,y\n0,1.5,7\n0.5,-2000.25,8\n1,3e-2,9\n"


FORMS = {
    "plain": PLAIN,
    "windows": ("\ufeff" + PLAIN + "\n").replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "latin-1": PLAIN.replace("y", "Température °C").encode("cp1252"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "thousands": PLAIN.replace("-2000.25", '"-2,000.25"'),
    "spaces": PLAIN.replace(",", "   "),
    "padded": PLAIN.replace(",", " , "),
    "quoted, trailing commas": PLAIN.replace("\n", ",\n").replace("t,u,y", '"t","u","y"'),
    "title and units": "Run 12, tank u\n\n" + PLAIN.replace("y\n", "y\ns,V,V\n"),
    "two rows of units": PLAIN.replace("y\n", "y\ns,V,%\n,mean,mean\n"),
    "units in the header": PLAIN.replace("t,u,y", "t (s),U [V],y[%]"),
    "matlab's comments": "% Run 3\n% " + PLAIN.replace(",", " "),
    "fortran": PLAIN.replace("3e-2", "0.3D-01"),
    "savetxt": "# " + PLAIN.replace(",", " "),
    "comments and blank lines": "# 1,2,3\n" + PLAIN.replace("7\n", "7\n\n# pause\n,,\n"),
    "gaps in another column": PLAIN.replace(",7", ",").replace(",8", ",n/a"),
    "capitals": PLAIN.upper(),
}


@pytest.mark.parametrize("columns", [("u", "t"), (1, 0), ("1", "0")], ids=str)
@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_ordinary_files_read_alike(read, content, columns):
    signal = read(content, [columns[0]], time=columns[1])
    assert signal.t.tolist() == [0, 0.5, 1]
    assert signal.values.tolist() == [[1.5], [-2000.25], [0.03]]


def test_without_a_header_the_first_row_is_data(read):
    assert read("1,2\n3,4\n", [1, 0], dt=2).values.tolist() == [[2, 1], [4, 3]]
    assert read("u\n1,5\n2,25\n", "u", dt=2).values.tolist() == [[1.5], [2.25]]


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-01-31 23:59:58", "2024-02-01", "2024-02-01T00:00:02.5"],
        ["2024-01-31T23:59:58Z", "2024-02-01T01:00+01:00", "2024-01-31T19:00:02.5-05:00"],
        ["2024/01/31 23:59:58", "2024/02/01 00:00:00 UTC", "2024/02/01 01:00:02.5 +0100"],
        ["01.02.2024 23:59:58", "02.02.2024", "02.02.2024 00:00:02,5"],
        ["31/01/24 23:59:58", "01/02/24 00:00", "01/02/24 00:00:02.500"],
        ["1/31/2024 11:59:58 PM", "2/1/2024 12:00:00 AM", "2/1/2024 12:00:02.5 AM"],
        ["01/02/2024 11:59:58", "01/02/2024 12:00:00", "01/02/2024 12:00:02.5"],
        ["31-Jan-2024 23:59:58", "01-Feb-2024", "01-Feb-2024 00:00:02.5"],
        ["Jan 31, 2024 23:59:58", "Feb 1, 2024 00:00", "Feb 1, 2024 00:00:02.5"],
        ["9:59:58", "10:00:00", "10:00:02.5"],
        ["00:58.0", "01:00.0", "01:02.5"],
    ],
)
@pytest.mark.parametrize("header", ["t;u\n", ""])
def test_timestamps_become_seconds(read, stamps, header):
    signal = read(header + "".join(f"{stamp};{i}\n" for i, stamp in enumerate(stamps)), 1, time=0)
    assert (signal.t.tolist(), signal.values.ravel().tolist()) == ([0, 2, 4.5], [0, 1, 2])


def test_a_date_may_have_its_own_column(read):
    table = "Date,Time,u\n2024-01-31,23:59:58,1\n2024-02-01,00:00:01,2\n"
    assert read(table, "u", time="time").t.tolist() == [0, 3]
    for spaced in (table.replace(",", " "), table.replace(",", " ").removeprefix("Date ")):
        assert read(spaced, "u", time="time").t.tolist() == [0, 3]


def test_the_order_of_day_and_month_must_show(read):
    def times(*stamps):
        return read("t,u\n" + "".join(f"{stamp},1\n" for stamp in stamps), "u", time="t").t

    assert times("11/01/2024", "12/01/2024", "13/01/2024").tolist() == [0, 86400, 172800]
    hours = ["01/02/2024 22:00", "01/02/2024 23:00", "02/02/2024 00:00", "02/02/2024 01:00"]
    assert times(*hours).tolist() == [0, 3600, 7200, 10800]
    with pytest.raises(rt.InputError, match="line 3, column 't': '02/02/2024' is ambiguous"):
        times("01/02/2024", "02/02/2024", "03/02/2024")
    with pytest.raises(rt.InputError, match="line 4, column 't': time must increase"):
        times("23:59:58", "23:59:59", "00:00:00")
    with pytest.raises(rt.InputError, match=r"line 3.*not a timestamp like the first"):
        times("2024-02-29", "2024-02-30")


def test_numbered_rows_serve_a_dmm_only(read):
    signal = read(PLAIN, ["u", "y"])
    assert np.array_equal(rt.sample(random_dmm(m=2).with_units(time=4), 2, 2, signal).t, [0, 4, 8])
    with pytest.raises(rt.InputError, match="dt="):
        rt.simulate(random_rnn(), [0, 1], signal)


@pytest.mark.parametrize("column", ["u", 1])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN.replace("1.5", ""), "line 2.*empty"),
        (PLAIN.replace("1.5", "oops"), "line 2.*'oops'"),
        (PLAIN.replace("0,1.5,7", "NaN,NaN,NaN"), "line 2.*'NaN'"),
        (PLAIN.replace("0.5,-2000.25", "#N/A,1"), "line 3.*'#N/A'"),
        (PLAIN.replace("3e-2", "1e999"), "line 4.*finite"),
        (PLAIN.replace("3e-2", "1_0"), "line 4"),
        (PLAIN.replace(",-2000.25,8", ""), "line 3 has 1 cell"),
        (PLAIN.replace(",8", ",8,8"), "line 3 has 4 cells"),
        (PLAIN.replace("\n1,", "\n\n0.25,"), "line 5.*time must increase"),
        (PLAIN.replace(",7", ',"7'), "line 2 opens a quotation"),
        ("t\tu\n0\t1,234\n", "decimals or thousands"),
        ("t,u\n2024-01-01 10:00,\n2024-01-01 11:00,1\n2024-01-01 12:00,2\n", "line 2.*empty"),
        ("t,u\n", "no rows"),
        ("", "empty"),
        (bytes(range(256)) * 9, "table.csv"),
    ],
)
def test_bad_tables_are_refused_by_line(read, content, column, message):
    with pytest.raises(rt.InputError, match=message):
        read(content, column, time=0)


def test_bad_columns_are_refused(read):
    for content, column, message in [
        (PLAIN, "v", "no column 'v'.*'t', 'u', 'y'"),
        (PLAIN, 3, "no column 3"),
        (PLAIN, -1, "whole number"),
        (PLAIN.replace("y", "u"), "u", "all named 'u'"),
        ("u\n1\n\n2\n", "u", "line 3.*empty"),
        ("t,1,2\n0,5,6\n1,7,8\n", 1, "line 1 mixes"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            read(content, column)
    with pytest.raises(rt.InputError, match="both"):
        read(PLAIN, "u", time="t", dt=1)

import numpy as np
import pytest

import rtsim as rt
from tests.support import random_dmm, random_rnn

PLAIN = "t,u,y\n0,1.5,7\n0.5,-2000.25,8\n1,3e-2,9\n"


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        (tmp_path / "table.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return rt.read_signal(tmp_path / "table.csv", *arguments, **options)

    return read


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


def test_timestamps_become_seconds(read):
    signal = read("t,u\n2024-01-31 23:59:58,1\n2024-02-01T00:00:02.5,2\n", "u", time="t")
    assert signal.t.tolist() == [0, 4.5]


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
        (PLAIN.replace(",8", ""), "line 3 has 2 cells"),
        (PLAIN.replace(",8", ",8,8"), "line 3 has 4 cells"),
        (PLAIN.replace("\n1,", "\n\n0.25,"), "line 5.*time must increase"),
        (PLAIN.replace(",7", ',"7'), "line 2 opens a quotation"),
        ("t\tu\n0\t1,234\n", "decimals or thousands"),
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

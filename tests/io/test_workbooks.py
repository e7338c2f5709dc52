"""Spreadsheets, and MATLAB's files of version 7.3."""

from datetime import date, datetime, time

import h5py
import numpy as np
import openpyxl
import pytest

import rtsim as rt


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_read_as_its_text_would_be(tmp_path):
    rows = [
        ["Run 3"],
        [],
        [None, "When", "u (V)", "y"],
        [None, datetime(2024, 1, 31, 23, 59, 58), 1.375, "1,5"],
        [None, datetime(2024, 2, 1), 0.1 + 0.2, "2,5"],
        [None, datetime(2024, 2, 1, 0, 0, 2, 500_000), 1250, "3,5"],
    ]
    path = workbook(tmp_path / "log.xlsx", notes=[["nothing here"]], log=rows)
    for columns, clock in (["u", "y"], "when"), ([2, 3], 1):
        signal = rt.read_signal(path, columns, time=clock)
        assert signal.t.tolist() == [0, 2, 4.5]
        assert signal.values == pytest.approx(np.array([[1.375, 1.5], [0.3, 2.5], [1250, 3.5]]))


def test_dates_beside_times_of_day(tmp_path):
    rows = [["d", "t", "u"], [date(2024, 1, 1), time(8), 1], [date(2024, 1, 2), time(9), 2]]
    path = workbook(tmp_path / "log.xlsx", log=rows)
    assert rt.read_signal(path, "u", time="t").t.tolist() == [0, 25 * 3600]


def test_bad_workbooks(tmp_path):
    path = workbook(tmp_path / "a.xlsx", a=[["u"], [1], ["#DIV/0!"], [2]], b=[["u"], [3]])
    assert rt.read_signal(path, "u", sheet="b").values.tolist() == [[3]]
    for sheet, message in [(None, "sheet="), ("a", "line 3.*empty"), ("c", "no sheet 'c'")]:
        with pytest.raises(rt.InputError, match=message):
            rt.read_signal(path, "u", sheet=sheet)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(rt.InputError, match="truncated"):
        rt.read_signal(path, "u")


def test_a_stray_cell_far_away(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = 1, 2
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(rt.InputError, match="stray cells"):
        rt.read_signal(tmp_path / "far.xlsx", 0)


def test_matlab_7_3(tmp_path):
    """Written as MathWorks's "MAT-File Format" has it: HDF5, transposed, after a header."""

    def put(group, name, values, kind="double"):
        group.create_dataset(name, data=np.transpose(values))
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)
        return group[name].ref

    t, path = np.arange(3.0)[:, None], tmp_path / "run.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        put(file, "t", t)
        put(file, "pair", t * [2, 3])
        put(file, "note", np.uint16([[104, 105, 33]]), "char")
        put(file, "table", np.uint32([[1, 2, 3]]), "table")
        signals, parts = file.create_group("scope/signals"), file.create_group("#refs#")
        labels = [put(parts, name, np.uint16([[ord(name)]]), "char") for name in "vw"]
        values = [put(parts, str(gain), gain * t) for gain in (4, 5)]
        for name, places in ("label", labels), ("values", values):
            signals.create_dataset(name, data=[places], dtype=h5py.ref_dtype)
        file["elsewhere"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/t")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    signal = rt.read_signal(path, ["pair", "v", "w"], time="t")
    assert signal.values.tolist() == (t * [2, 3, 4, 5]).tolist()
    for name in ("note", "table", "elsewhere"):
        with pytest.raises(rt.InputError, match="no column"):
            rt.read_signal(path, name)

from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rtsim as rt

EPOCH = 1_706_745_598


@pytest.fixture(params=["text", "frame"])
def times(request, read):
    def times(cells, name="t", **options):
        frame = pd.DataFrame({name: cells, "u": np.arange(len(cells)) + 0.5})
        reader = rt.read_signal if request.param == "frame" else read
        table = frame if request.param == "frame" else frame.to_csv(index=False)
        return reader(table, "u", time=name, **options).t.tolist()

    return times


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("t", pd.date_range("2024-01-01", periods=3, freq="2500ns"), [0, 2.5e-6, 5e-6]),
        ("t", ["31.01.2024 10:00:00.000000001", "31.01.2024 10:00:00.000000004"], [0, 3e-9]),
        ("t", pd.to_timedelta([0, 1.5, 90_000], "s"), [0, 1.5, 90_000]),
        ("t", pd.to_timedelta([-1, 0.5], "s"), [0, 1.5]),
        ("t", pd.Series([date(2024, 1, 1), date(2024, 1, 2)], dtype="date32[pyarrow]"), [0, 86400]),
        ("t", ["1700-01-01 00:00:00.000000001", "2100-01-01"], [0, 146_097 * 86400]),
        ("t", ["0:58.5", "0:59.5", "1:00"], [0, 1, 1.5]),
        ("t", ["59:59", "1:00:01"], [0, 2]),
        ("t", ["08:00", "08:01"], [0, 60]),
        ("t", ["00:00", "01:00"], [0, 3600]),
        ("t", ["20240131T235959", "20240201T000001"], [0, 2]),
        ("t", [20240131235959, 20240201000001], [0, 2]),
        ("date", [20240130, 20240131, 20240201], [0, 86400, 172800]),
        ("Date", [45304.5, 45304.75], [0, 21600]),
        ("datenum", [739264.5, 739264.5 + 1 / 86400], [0, 1]),
        ("t", [45304.5, 45304.75], [45304.5, 45304.75]),
        ("Time (s)", [45304.5, 45304.75], [45304.5, 45304.75]),
        ("time", [EPOCH, EPOCH + 2], [EPOCH, EPOCH + 2]),
        ("ns", [EPOCH * 10**9 + 1, EPOCH * 10**9 + 101], [0, 100]),
    ],
)
def test_clocks(times, name, cells, expected):
    assert_allclose(times(cells, name), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "cells", "form", "expected"),
    [
        ("t", ["0:58", "0:59", "1:00"], "%M:%S", [0, 1, 2]),
        ("t", ["01/02/2024", "02/02/2024"], "%d/%m/%Y", [0, 86400]),
        ("t", [20240131, 20240201], "%Y%m%d", [0, 86400]),
        ("t", [20240130, 20240131], "number", [20240130, 20240131]),
        ("date", [240131, 240201], "%y%m%d", [0, 86400]),
        ("time", [95958, 95959, 100000], "%H%M%S", [0, 1, 2]),
        ("Time", [45304.5, 45304.75], "days", [0, 21600]),
    ],
)
def test_a_doubtful_clock_asks_for_its_form(times, name, cells, form, expected):
    with pytest.raises(rt.InputError, match=f"time_format=.*{form}"):
        times(cells, name)
    assert times(cells, name, time_format=form) == expected


def test_a_counting_clock_in_its_unit(times):
    assert times([EPOCH * 10**9, EPOCH * 10**9 + 500], time_format="ns") == [0, 5e-7]


def test_only_some_stamps_with_a_zone(times):
    with pytest.raises(rt.InputError, match="only some"):
        times(["2024-01-01 10:00", "2024-01-01 13:00+01:00"])


@pytest.mark.parametrize("order", ["date time u", "time date u", "date u time"])
@pytest.mark.parametrize("is_typed", [False, True])
def test_the_date_in_a_column_of_its_own(read, order, is_typed):
    stamps = pd.to_datetime(["2024-01-01 08:00", "2024-01-02 09:00"])
    frame = pd.DataFrame({"date": stamps.normalize(), "time": stamps.time, "u": [1, 2]})
    frame = (frame if is_typed else frame.astype(str))[order.split()]
    assert rt.read_signal(frame, "u", time="time").t.tolist() == [0, 25 * 3600]
    assert read(frame.to_csv(), "u", time="time").t.tolist() == [0, 25 * 3600]


def test_a_step_logged_twice(read):
    u = read("Time,Q\n0.0,0\n0.0,40\n1.0,40\n2.5,40\n", "Q", time="Time")
    integrator = rt.ODERNN([[0]], [[1]], activation="identity")
    assert rt.simulate(integrator, [0, 2.5], u).x[-1] == pytest.approx([100])
    stairs = read("t,u\n0,1\n1,1\n1,2\n2,2\n2,3\n3,3\n3,4\n", "u", time="t")
    assert (stairs.t.tolist(), stairs.values.ravel().tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


def test_a_coarse_clock_loses_no_rows(times):
    with pytest.raises(rt.InputError, match=r"is repeated.*dt"):
        times([0, 0, 1, 1, 2, 2])


def test_gaps_are_for_measurements_only(read):
    y = read("t,y\n0,1\n1,\n2,NaN\n3,4\n", "y", time="t", gaps=True)
    assert_allclose(y.values.ravel(), [1, np.nan, np.nan, 4])
    with pytest.raises(rt.InputError, match="cannot have gaps"):
        rt.simulate(rt.ODERNN([[0]], [[1]]), [0, 1], y)

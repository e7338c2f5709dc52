import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import rtsim as rt

FRAME = pd.DataFrame({"t": [0, 0.5, 1], "u": [1.5, -2000.25, 0.1 + 0.2], "y": [7, 8, 9]})
COLUMNS = {name: FRAME[name].to_numpy() for name in FRAME}
STAMPS = pd.Timestamp("2024-03-31 01:59:59.5", tz="UTC") + pd.to_timedelta(FRAME.t, "s")
WRITERS = {
    "plain.parquet": FRAME.to_parquet,
    "stamped.parquet": FRAME.assign(t=STAMPS).to_parquet,
    "records.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "vectors.npz": lambda path: np.savez(path, step=0.5, **COLUMNS),
    "rows.mat": lambda path: savemat(path, {"Ts": 0.5, "note": "run 3", **COLUMNS}),
    "columns.MAT": lambda path: savemat(
        path, COLUMNS, appendmat=False, oned_as="column", do_compression=True
    ),
    "old.mat": lambda path: savemat(path, COLUMNS, format="4"),
    "structure.mat": lambda path: savemat(path, {"run": COLUMNS}),
}
MATRICES = {
    "matrix.npy": lambda path: np.save(path, np.asfortranarray(FRAME.to_numpy(), ">f8")),
    "matrix.mat": lambda path: savemat(path, {"data": FRAME.to_numpy()}),
}


def assert_plain(signal):
    assert signal.t.tolist() == [0, 0.5, 1]
    assert signal.values.ravel().tolist() == FRAME.u.tolist()


@pytest.mark.parametrize("name", WRITERS | MATRICES)
def test_files_read_alike_and_damaged_ones_are_refused(name, tmp_path):
    (WRITERS | MATRICES)[name](path := tmp_path / name)
    assert_plain(rt.read_signal(path, 1, time=0))
    if name in WRITERS:
        assert_plain(rt.read_signal(path, "U", time="t"))
    whole = path.read_bytes()
    for length in (0, 5, 60, len(whole) - 30):
        path.write_bytes(whole[:length])
        with pytest.raises(rt.InputError, match=name):
            rt.read_signal(path, [0, 1, 2])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.map(repr),
        FRAME.set_index("t"),
        FRAME.set_index("t").u,
        FRAME.set_axis([9, 3, 3]),
        FRAME.assign(t=STAMPS).set_index("t"),
        FRAME.assign(t=STAMPS.dt.tz_convert("Europe/Brussels")),
        FRAME.assign(t=STAMPS.astype(str)),
        FRAME.assign(t=STAMPS - STAMPS[0], y=None),
    ],
)
def test_data_frames(frame):
    assert_plain(rt.read_signal(frame, "u", time="t"))


def test_a_matrix_is_named_whole_or_by_column(tmp_path):
    savemat(path := tmp_path / "run.mat", {"t": [0, 1, 2], "u": np.arange(6).reshape(3, 2)})
    assert rt.read_signal(path, "u").values.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert rt.read_signal(path, "u[1]").values.tolist() == [[1], [3], [5]]


def test_matlabs_text(tmp_path):
    np.savetxt(path := tmp_path / "run.mat", FRAME)
    assert_plain(rt.read_signal(path, 1, time=0))


def test_a_matrix_may_lie_on_its_side(tmp_path):
    np.save(path := tmp_path / "wide.npy", np.arange(400.0)[None])
    assert rt.read_signal(path, 0).values.shape == (400, 1)
    np.save(path, np.zeros((2, 500)))
    with pytest.raises(rt.InputError, match="transposed=True"):
        rt.read_signal(path, 0)
    assert [len(rt.read_signal(path, 0, transposed=way).t) for way in (True, False)] == [500, 2]


def test_simulinks_structure_with_time(tmp_path):
    t = np.arange(5.0)[:, None]
    signals = np.array([[(2 * t, "u"), (3 * t, "y")]], dtype=[("values", "O"), ("label", "O")])
    scope = {"ScopeData": {"time": t, "signals": signals}, "unread": np.ones((2, 50))}
    savemat(path := tmp_path / "scope.mat", scope)
    assert np.array_equal(rt.read_signal(path, ["u", "y"], time="time").values, t * [2, 3])


def test_an_evenly_spaced_index():
    assert rt.read_signal(FRAME.iloc[::2], "u", time="index").t.tolist() == [0, 2]


def test_a_parquet_checksum_is_verified(tmp_path):
    plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
    FRAME.to_parquet(path := tmp_path / "a.parquet", write_page_checksum=True, **plain)
    path.write_bytes(path.read_bytes().replace(FRAME.u[0].tobytes(), FRAME.u[1].tobytes()))
    with pytest.raises(rt.InputError, match="checksum"):
        rt.read_signal(path, "u")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(u=[1, None, 2]), r"row 1 \(from 0\), column 'u': the cell is empty"),
        (FRAME.assign(u=["1", "2", "off"]), "row 2.*'off'"),
        (FRAME.assign(u=[np.inf, 1, 2]), "row 0.*finite"),
        (FRAME.assign(u=1j), "complex"),
        (FRAME.assign(u=STAMPS), "real numbers"),
        (FRAME.assign(t=[0, 2, 1]), "row 2.*time must increase"),
        (FRAME.drop(columns="u"), "no column 'u'"),
        (FRAME[:0], "holds nothing"),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(rt.InputError, match=message):
        rt.read_signal(frame, "u", time="t")


def test_a_label_is_not_mistaken_for_an_index():
    frame = FRAME.set_axis([1, 2, 3], axis=1)
    assert_plain(rt.read_signal(frame, "2", time="1"))
    with pytest.raises(rt.InputError, match="both a column's label and an index"):
        rt.read_signal(frame, 2)


def test_bad_files(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    np.savez(tmp_path / "uneven.npz", a=np.ones(3), b=np.ones(4))
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400))
    for name, message in [
        ("objects.npy", "objects"),
        ("uneven.npz", "length"),
        ("new.mat", "truncated"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            rt.read_signal(tmp_path / name, [0, 1])

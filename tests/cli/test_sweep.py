import csv
import hashlib
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rtsim as rt
from tests.support import linear_dmm, random_rnn

HOSTILE = "=1+1;@x <img src=x onerror=alert(1)> $^$.safetensors"
STUDY = """
seed = 3
out = "results"
[models]
files = "models"
[input]
table = "data.csv"
columns = ["pump"]
measured = "level"
[axes]
gain = {from = 1, to = 4, count = 2, log = true}
[study]
samples = 50
[escape]
level = 100
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    (folder := tmp_path / "work [1]" / "models").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    rt.save(linear_dmm([[0.5, 1]]), folder / HOSTILE)
    Path("data.csv").write_text("pump,level\n1,0\n0,1\n1,0.5\n")
    Path("study.toml").write_text(STUDY)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert tag not in ("script", "link", "a")
        assert dict(attributes).get("src", "data:").startswith("data:")

    def handle_data(self, data):
        self.texts += [(self.tags[-1], data)] * bool(data.strip()) if self.tags else []

    def first(self, tag):
        return next(text for own, text in self.texts if own == tag)


def test_a_study_file_from_another_folder(run, monkeypatch):
    Path("study.toml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir("models")
    rows = run("sweep ../study.toml --json")["rows"]
    assert [(row["gain"], row["verdict"]) for row in rows] == [(1, "stable"), (4, "unstable")]
    assert (rows[0]["rmse"], rows[0]["file"]) == (0, HOSTILE)
    assert pd.read_parquet("../results").escape.tolist() == [row["escape"] for row in rows]
    assert "different configuration" in run("sweep ../study.toml --seed 4", 2).err


def test_a_study_file_with_two_events_under_a_box(run):
    """y+ = u + noise, for one step. The second event is the likelier, at u = -2."""
    rt.save(linear_dmm([[0, 1]]), "white.safetensors")
    text = """
    models.files = "white.safetensors"
    input = {low = -2, high = 0}
    study = {steps = 1, samples = 20, floor = 1e-20}
    escape = [{level = 10, weights = [1]}, {level = 10, weights = [-1]}]
    """
    Path("study.toml").write_text(text)
    (worst,) = run("sweep study.toml --json --seed 0")["rows"]
    Path("study.toml").write_text(text.replace("high = 0", "high = 0, uniform = true"))
    (drawn,) = run("sweep study.toml --json --seed 0")["rows"]
    assert worst["escape"] / stats.norm.sf(8) == pytest.approx(1, rel=0.3)
    averaged = stats.norm.sf(np.linspace(8, 10, 1001)).mean()
    assert drawn["escape"] / averaged == pytest.approx(1, rel=0.3)


def test_random_models_on_every_axis(run):
    Path("study.toml").write_text("""
    models.random = {n = 2, inputs = 1}
    study = {steps = 5, samples = 20}
    [axes]
    factorisation = "gershgorin"
    activation = ["tanh"]
    seed = {count = 2}
    noise = 0.5
    u = [2]
    """)
    row = run("sweep study.toml --json")["rows"][1]
    dmm = rt.random_dmm(2, "gershgorin", activation="tanh", inputs=1, noise=0.15, seed=1)
    found = rt.sample(dmm, 5, 20, [2], seed=row["study_seed"])
    assert row["y_var"] == pytest.approx(found.y_var[-1, 0])


def test_names_stay_text(run):
    run("sweep study.toml --out elsewhere table.csv --report page.html")
    page = Page("page.html")
    assert page.first("h1") == "Stable at 1 of 2 points"
    assert (page.first("td"), page.tags.count("img")) == (HOSTILE, 1)
    assert ("pre", STUDY) in page.texts
    with Path("table.csv").open() as stream:
        assert next(csv.DictReader(stream))["file"] == "'" + HOSTILE.replace(";", ";'")
    run("sweep study.toml --out elsewhere table.npz --report map.svg")
    assert np.load("table.npz")["file"][0] == HOSTILE


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("study dmm --u 1 --samples 99", "The model is stable, by a proof"),
        ("analyze rnn", "The model is minimal"),
        ("sample dmm --u 1 --samples 99", "Ensemble"),
    ],
)
def test_a_report_says_how_to_repeat_it(run, line, title):
    rt.save(linear_dmm([[0.5, 1]]), "dmm")
    rt.save(random_rnn(n=2), "rnn")
    run(f"{line} --report page.html")
    page = Page("page.html")
    assert page.first("h1").startswith(title)
    assert page.tags.index("h1") < page.tags.index("img")
    assert ("td", hashlib.sha256(Path(line.split()[1]).read_bytes()).hexdigest()) in page.texts
    (command,) = (text for _, text in page.texts if text.startswith("rtsim "))
    run(shlex.join(shlex.split(command)[1:]))
    assert Page("page.html").texts == page.texts


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[axes]", "[axis]", "Did you mean 'axes'?"),
        ("gain", "gian", "Did you mean 'gain'?"),
        ("samples", "sample", "Did you mean 'samples'?"),
        ("columns", "colums", "Did you mean 'columns'?"),
        ("count", "cuont", "Did you mean 'count'?"),
        ("[input]", "[structure]\nmaen = 'a'\n[input]", "Did you mean 'mean'?"),
        ("[study]", "activation = ['rleu']\n[study]", "Did you mean 'relu'?"),
        ("[study]", "factorisation = ['svd']\n[study]", "has no 'factorisation'"),
        ("[study]", "noise = [-1]\n[study]", "zero or positive"),
        ("[study]", "u = [1]\n[study]", "both an axis and an option"),
        ("samples = 50", "samples = '50'", "samples must be a whole number"),
        ("samples = 50", "samples = ", "line 13"),
        ("count = 2", "count = 2000000000", "count must be"),
        ("from = 1", "from = 0", "positive"),
        ('"models"', '"m*.pt"', "no model files"),
        ('["pump"]', '["pump", "level"]', "No point could be studied"),
        ('files = "models"', "", "needs either files"),
        ('"data.csv"', '"gone.csv"', "no such file"),
    ],
)
def test_a_bad_study_file(run, old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new))
    assert message in run("sweep study.toml", 2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out a b", "at most one folder"),
        ("--out data.csv", "overwrite"),
        ("--workers 0", "--workers must be"),
        ("--workers 1 --scheduler x", "both"),
        ("--scheduler nonsense://", "No Dask scheduler"),
        ("--report page.docx", ".html"),
    ],
)
def test_bad_options(run, options, message):
    assert message in run(f"sweep study.toml {options}", 2).err
    assert not Path("results").exists()


def test_a_parameter_is_an_axis_and_the_event_may_be_a_band(run):
    rt.save(linear_dmm([[0.0]]), "one.safetensors")
    Path("band.toml").write_text(
        'seed = 0\n[models]\nfiles = "one.safetensors"\n[study]\nsteps = 1\n'
        '[axes]\n"scale.biases.0" = [1.0, 2.0]\n[escape]\nlow = [-2]\nhigh = [inf]\n'
    )
    run("sweep band.toml --out band.csv")
    found = pd.read_csv("band.csv")["escape"]
    np.testing.assert_allclose(found, stats.norm.cdf([-2, -1]), rtol=0.15)


def test_maps_of_columns(run):
    for options, message in (
        ("--map escpe --report map.png", "Did you mean 'escape'"),
        ("--map verdict --report map.png", "has no 'verdict'"),
        ("--map escape", "needs --report"),
        ("--map escape rmse --report map.png", "one column"),
        ("--log --report map.png", "none is given"),
    ):
        assert message in run(f"sweep study.toml {options}", 2).err
    assert not Path("results").exists()
    run("sweep study.toml --map escape rmse --report page.html")
    page = Page("page.html")
    captions = [text for tag, text in page.texts if tag == "figcaption"]
    assert captions[1:] == ["The column escape.", "The column rmse."]
    assert page.first("h1") == "Stable at 1 of 2 points"
    run("sweep study.toml --map escape --report map.svg")
    assert "below the floor, 1e-12" in Path("map.svg").read_text()

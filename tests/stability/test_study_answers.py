"""A study's summary and its page lead with the answers."""

import json
import pickle
import re

import numpy as np
import pytest
import sympy as sp
import torch
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._cli.report.pages import Provenance, report
from rtsim._cli.report.study_page import _runaway, _runaway_figure
from tests.regions.cases import BASINS, Linear, linear, rotation
from tests.tanks import REAL, needs_real, tank_model_in_volts


def first_lines(model, u=None, count=3):
    return "\n".join(str(rt.study(model, u, samples=100, seed=0)).splitlines()[:count])


def case(name):
    (found,) = (case for case in BASINS if case["name"] == name)
    return rt.from_torch(found["module"], **{k: found[k] for k in ("states", "inputs", "kind")})


def scalar(step, kind="map", **options):
    return rt.from_torch(step, states=1, inputs=1, kind=kind, **options)


def saturated_pi(gain):
    level, set_point, integral = sp.symbols("level set_point integral")
    pump = sp.Min(6.5, sp.Max(0.4, gain * (set_point - level) + integral))
    following = integral + 0.01 * (pump - integral)
    return rt.from_sympy(following, integral, [level, set_point], kind="map", output=pump, x0=[2.8])


@needs_real
def test_a_controller_is_told_from_its_sign_flipped_twin():
    tanks = tank_model_in_volts("tanks_dmm")
    good, flipped = (first_lines(rt.feedback(tanks, saturated_pi(gain)), 7) for gain in (2, -2))
    assert good.endswith("u held at 7: settles at y = 7")
    assert re.search(r"u held at 7: settles at y = 2\.5\d*( \(x0|$)", flipped)


def test_a_loop_that_cycles_is_told_from_one_that_settles():
    assert first_lines(case("good_gain")).endswith("settles at y = 0")
    cycle = f"cycles over y = {-1 / 1.9:.4g} to {1 / 1.9:.4g}, with a period of 2"
    assert first_lines(case("two_cycle")).endswith(cycle)
    assert "keeps moving" in first_lines(case("invariant_circle"))


def test_each_answer_says_what_it_covers_in_the_users_units():
    model = scalar(lambda x, u: u - x, "ode").with_units(u=(10, 2), y=(5, 3), time=4)
    summary = " ".join(str(rt.study(model, rt.Box(8, 12), [0], seed=0)).split())
    answers = [
        "bounded yes, proved: in mean square, from every start, for any u from 8 to 12",
        *(f"u held at {u}: settles at y = {y}" for u, y in ((8, 2), (10, 5), (12, 8))),
        "without noise, from 64 starts in",
        "outputs reached 2 to 8 (no bound",
        "what was shown",
    ]
    places = [summary.index(answer) for answer in answers]
    assert places == sorted(places)


def test_the_start_is_followed_where_there_are_several_ends():
    model = scalar(lambda x, u: 2 * torch.tanh(20 * x) + u, x0=[-0.1])
    summary = " ".join(str(rt.study(model, rt.Box(0, 0), [-0.1], steps=0, seed=0)).split())
    assert re.search(r"settles at y = -2 \(x0 and \d+ starts\)", summary)
    assert re.search(r"settles at y = 2 \(\d+ starts\)", summary)


def test_a_model_that_reads_the_time_still_has_a_summary():
    model = scalar(lambda t, x, u: u * torch.sin(t) - x, "ode")
    assert "not sought: the model reads the time" in first_lines(model, rt.Box(-1, 1))


def test_the_search_runs_on_first_use_and_survives_pickling():
    ringing = Linear(rotation(0.98, 0.3), [[0], [0.1]])
    model = rt.from_torch(ringing, states=2, inputs=1, kind="map", emission=linear([[1, 0]]))
    found = rt.study(model, rt.Box(-1, 1), samples=100, seed=0)
    assert not {"_extremes", "_settling"} & vars(found).keys()
    unread, summary = pickle.loads(pickle.dumps(found)), str(found)
    assert_allclose(unread.output_range, [[-3.147222], [3.147222]], rtol=1e-6)
    assert str(pickle.loads(pickle.dumps(found))) == summary
    assert json.loads(json.dumps(found.to_dict()))["output_range"] == unread.output_range.tolist()


@needs_real
def test_the_outputs_reached_include_a_step_of_the_input():
    model = rt.load(REAL / "models" / "tanks_residual_0.safetensors")
    step = rt.sample(model, 600, 100, np.repeat([0.4, 6.5], 300), seed=0).y_mean.max()
    found = rt.study(model, rt.Box(0.4, 6.5), samples=100, seed=0)
    assert found.output_range[1, 0] >= step > found.held_output_range[1, 0]
    labels = re.findall(r"^  (\S.{19})", str(found), re.M)
    assert labels[-1].strip() == "no proof"


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (lambda x, u: 1.1 * x + u, "map"),
        (lambda x, u: x + u, "map"),
        (lambda x, u: 0.1 * x + u, "ode"),
        (lambda x, u: x * x + u, "ode"),
    ],
)
def test_a_runaways_picture_grows(step, kind):
    found = rt.study(scalar(step, kind), rt.Box(-1, 1), samples=50, seed=0)
    size = _runaway(found, found.witness, found.far_field.value)[1]
    assert np.nanmax(size) > 10 * size[0]


def test_a_run_that_does_not_grow_is_not_called_a_runaway():
    found = rt.study(scalar(lambda x, u: x * x + u), rt.Box(0, 0.1), samples=50, seed=0)
    calm = found.witness._replace(x0=np.array([0.5]), u=np.zeros(1))
    assert f"from {calm}" not in _runaway_figure(found, calm)
    assert "The runaway, from" in _runaway_figure(found, calm)
    found = rt.study(scalar(lambda x, u: x * x / 9 + u), rt.Box(0, 0.1), samples=50, seed=0)
    assert "does not show the growth" in _runaway_figure(found, calm)


def test_a_page_has_the_answers_then_the_runaway_and_the_failures_last():
    model = scalar(lambda x, u: x + torch.tanh(x) + u)
    found = rt.study(model, rt.Box(-0.1, 0.1), samples=100, seed=0)
    page = report(found, Provenance("rtsim study", [])).decode()
    marks = ["runs away", "outputs reached", "The runaway, from x0", "Findings", "no proof"]
    places = [page.index(mark) for mark in marks]
    assert places == sorted(places)

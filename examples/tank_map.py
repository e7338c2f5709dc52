"""A stability map of the Cascaded Tanks DMM over its weight gain and its noise scale.

python examples/tank_map.py tanks_dmm.safetensors [--count 12] [--out tank-map.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import rtsim as rt

STRUCTURE = {
    "mean": "mean_net.0 relu mean_net.2 relu mean_net.4",
    "scale": "scale_net.0 tanh scale_net.2 softplus",
    "emission": "emission",
    "x0": "x0",
    # The estimation record's statistics, in volts, and the seconds between its rows.
    "u_mean": 2.8,
    "u_std": 0.9995,
    "y_mean": 5.5827,
    "y_std": 2.1651,
    "time_unit": 4,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Where the tank DMM stays stable.")
    parser.add_argument("checkpoint")
    parser.add_argument("--count", type=int, default=12, help="values on each axis")
    parser.add_argument("--out", default="tank-map.png")
    arguments = parser.parse_args()

    grid = {
        "gain": np.linspace(0.7, 1.25, arguments.count).round(3),
        "noise": np.geomspace(0.125, 256, arguments.count).round(3),
    }
    found = rt.sweep(arguments.checkpoint, grid, structure=STRUCTURE, u=[3.0], samples=1000, seed=0)
    print(found)
    figure = Figure(figsize=(11, 3.8), dpi=90, layout="constrained")
    verdicts, levels = figure.subplots(1, 2)
    found.plot(verdicts).set_title("Is E‖x‖² bounded?")
    table = found.to_pandas().eval("rms = sqrt(y_mean**2 + y_var)")
    rt.plot.value_map(table, "rms", "gain", "noise", log=True, limits=(1, 100), ax=levels)
    levels.set_title("Volts after 800 s of pumping at 3 V")
    figure.savefig(arguments.out)


if __name__ == "__main__":
    main()

"""A saturated PI controller round the Cascaded Tanks DMM, and its chance of leaving a band.

python examples/closed_loop.py [tanks_dmm.safetensors] [--set-point 6] [--band 0.9]
"""

import argparse
from pathlib import Path

import sympy as sp
from safetensors.numpy import load_file

import rtsim as rt

TRAINED = Path(__file__).resolve().parents[2] / "shared/real/models/tanks_dmm.safetensors"
# In volts: the pump's range in the training data, and the level sensor's standard deviation.
LEAST, MOST, SENSOR_NOISE = 0.4, 6.5, 0.05
SECONDS, STEPS_TO_SETTLE, STEPS_IN_TEN_MINUTES = 4, 600, 150


def tanks(path: Path) -> rt.DMM:
    tensors = load_file(path)

    def mlp(layers: list[str], *activations: str) -> rt.MLP:
        parts = ([tensors[f"{layer}.{part}"] for layer in layers] for part in ("weight", "bias"))
        return rt.MLP(*parts, *activations)

    mean = mlp(["mean_net.0", "mean_net.2", "mean_net.4"], "relu")
    scale = mlp(["scale_net.0", "scale_net.2"], "tanh", "softplus")
    model = rt.DMM(mean, scale, emission=mlp(["emission"]), x0=tensors["x0"])
    return model.with_units(u=(2.8, 0.9995), y=(5.5827, 2.1651), time=SECONDS)


def saturated_pi():
    """Its integral is drawn back by what saturation takes off, so that it cannot wind up."""
    level, set_point, integral, gain, reset = sp.symbols("level set_point integral gain reset")
    wanted = gain * (set_point - level) + integral
    pump = sp.Min(MOST, sp.Max(LEAST, wanted))
    return rt.from_sympy(
        integral + SECONDS / reset * (pump - integral),
        integral,
        [level, set_point],
        kind="map",
        output=pump,
        parameters={gain: 2, reset: 400},
        x0=[2.8],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="How well a PI controller holds the level.")
    parser.add_argument("checkpoint", nargs="?", type=Path, default=TRAINED)
    parser.add_argument("--set-point", type=float, default=6.0, help="in volts")
    parser.add_argument("--band", type=float, default=0.9, help="volts to either side")
    given = parser.parse_args()
    if not given.checkpoint.is_file():
        parser.error(f"there is no checkpoint at {given.checkpoint}")

    loop = rt.feedback(tanks(given.checkpoint), saturated_pi(), sensor_noise=SENSOR_NOISE)
    settled = rt.sample(loop, STEPS_TO_SETTLE, 4096, given.set_point, seed=0)
    level, spread = settled.y_mean[-1, 0], settled.y_var[-1, 0] ** 0.5
    print(f"The level settles at {level:.2f} V, with a standard deviation of {spread:.2f} V.")
    print(rt.certify(loop, given.set_point).reason)

    low, high = given.set_point - given.band, given.set_point + given.band
    leaves = rt.Leaves(rt.Box(low, high), of="output")
    chance = rt.escape_probability(
        loop, STEPS_IN_TEN_MINUTES, leaves, given.set_point, x0=settled.mean[-1], seed=0
    )
    print(f"The probability of leaving {low:g} to {high:g} V within ten minutes is {chance}.")


if __name__ == "__main__":
    main()

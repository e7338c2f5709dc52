"""Measure rtsim against its peers and its goals."""

import argparse
import os
import warnings

# One core, chosen before any library sizes its thread pool.
CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[-1:])


def main() -> None:
    import rtsim as rt

    from .against_peers import print_ratios
    from .estimations import gradients
    from .gradients import gradient_goals
    from .other_goals import other_goals, print_goals
    from .whole_jobs import print_stiff, print_studies
    from .work_precision import draw
    from .workloads import integrations, samplings
    from .written_models import written_models

    estimations = [*gradients(), "fit-tanks", "filter"]
    known = [*samplings(), *integrations(), *estimations]
    known += ["gradients", "stiff", "studies", "other", "written"]
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; all by default")
    parser.add_argument("--seed", type=int, default=0, help="of the weights, inputs and odd sizes")
    parser.add_argument("--quick", action="store_true", help="leave out torch and SciPy")
    parser.add_argument("--plot", metavar="FILE", help="draw work against precision instead")
    given = parser.parse_args()
    if unknown := set(given.names) - set(known):
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")
    # The search for a tolerance tries some that are far too loose, or too tight for SciPy.
    warnings.simplefilter("ignore", rt.Warning)
    warnings.filterwarnings("ignore", "At least one element of `rtol`")
    if given.plot:
        draw(given.names or ["rnn-8", "embedded-8-raw", "lorenz96-16"], given.seed, given.plot)
        return
    print_ratios(given.names or known, given.seed, given.quick)
    for name, show in (("stiff", print_stiff), ("studies", print_studies)):
        if name in (given.names or known):
            show(given.seed)
    if "other" in (given.names or known):
        print_goals(other_goals(CORES))
    if "written" in (given.names or known):
        print_goals(written_models())
    is_all = "gradients" in (given.names or known)
    if chosen := [name for name in estimations if is_all or name in given.names]:
        print_goals(gradient_goals(given.seed, chosen))


main()

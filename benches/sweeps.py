"""The sweep that is measured: many small models, so that the cost around each one shows."""

import rtsim as rt

OPTIONS = {"steps": 50, "samples": 256}


def small(seed):
    return rt.random_dmm(2, activation="tanh", seed=seed)


def one_by_one(seeds):
    """A row holds the certificate's bound too, which a study lowers only when it is read."""
    studies = (rt.study(small(seed), seed=seed, threads=1, **OPTIONS) for seed in seeds)
    return [(found.verdict, found.certificate)[0] for found in studies]


def swept(points, **where):
    return rt.sweep(small, {"seed": range(points)}, seed=0, **OPTIONS, **where).to_pandas()


def failing(points, **where):
    return rt.sweep(lambda i: 1 / 0, {"i": range(points)}, seed=0, **where).to_pandas()


def echo(job, task):
    return task

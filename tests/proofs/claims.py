"""Take one proof out of a certificate, and put a changed one back."""

from dataclasses import replace

import numpy as np

from rtsim._algebras.interval import Range
from rtsim._stability.certify import certify_within
from rtsim._stability.proofs.boxed_model import BoxedModel
from rtsim._stability.proofs.certificate import OnSkeleton
from rtsim._stability.proofs.prove import sharpened


def boxed_in_unit(model):
    return BoxedModel(model, Range.between(-1, 1, model._inputs))


def certify_flow(model, size=1):
    """For inputs up to this size."""
    return sharpened(certify_within(model, size * np.outer([-1, 1], np.ones(model._inputs))))


def _core(claim):
    return claim.function if isinstance(claim, OnSkeleton) else claim


def _proof_by(certificate, kind):
    proofs = [proof for proof in certificate._proofs if isinstance(_core(proof.claim), kind)]
    return min(proofs, key=lambda proof: proof.bound)


def claim_by(certificate, kind):
    return _core(_proof_by(certificate, kind).claim)


def passes(certificate, kind, model=None, **changes):
    """Whether `check` accepts that proof alone, with these changes to it or to the model."""
    proof = _proof_by(certificate, kind)
    claim = replace(_core(proof.claim), **changes)
    claim = proof.claim._replace(function=claim) if isinstance(proof.claim, OnSkeleton) else claim
    # With no figure left to confirm, only the proof itself can fail.
    return replace(
        certificate,
        rate=np.inf,
        moment_bound=np.inf,
        contraction_rate=None,
        _proofs=[proof._replace(claim=claim)],
        _boxed=replace(certificate._boxed, model=model or certificate._boxed.model),
    ).check()


def near_and_far(rng, count, n):
    return rng.standard_normal((count, n)) * np.geomspace(0.01, 1e3, count)[:, None]


def inputs_in_unit_box(rng, count, m):
    """About a third of the entries lie at each end."""
    return np.clip(rng.uniform(-3, 3, (count, m)), -1, 1)

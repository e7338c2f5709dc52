"""From a certificate and the estimates to a verdict."""

from .._results import Estimate
from .estimates.finding import Finding
from .proofs.certificate import Certificate
from .study_result import Verdict

# Slower growth from the start than this may be the last of a transient.
CLEAR_GROWTH = 0.005

_ADVICE = {
    "stable": "Bounded need not mean plausible: check the outputs reached against the real system.",
    "unstable": "Lower the gain of the weights or of the noise, or bound the last activation.",
    "inconclusive": "Watch E|x|^2 over more steps, or study the model with its gain changed.",
}
IF_UNSTABLE_FAR = "rt.escape_probability tells how likely a path is to get that far."


def judge(certificate: Certificate, far: Finding, from_start: Estimate, lost: int) -> Verdict:
    """The sampled paths, of which some may be `lost`, can only speak against "stable"."""
    verdict, basis, reason = far.verdict, "estimate", far.reason
    if certificate.holds or certificate.unbounded:
        verdict, basis = "stable" if certificate.holds else "unstable", "proof"
        reason = certificate.reason
    elif verdict == "stable" and not far.is_exact and (lost or from_start.low > CLEAR_GROWTH):
        near = "some sampled paths diverged" if lost else "it grows from the start"
        verdict, reason = "inconclusive", f"E|x|^2 shrinks far out, yet {near}."
    return Verdict(verdict, basis, reason, _ADVICE[verdict])

"""From a certificate and the estimates to a verdict."""

import numpy as np

from .._results import Estimate, counted
from .proofs.certificate import Certificate
from .study_result import Verdict

# Slower growth from the start than this may be the last of a transient.
CLEAR_GROWTH = 0.005

_IF_STABLE = "Bounded need not mean plausible: check the outputs reached against the real system."
_IF_UNSTABLE = "Lower the gain of the weights or of the noise, or bound the last activation."
IF_UNSTABLE_FAR = "rt.escape_probability tells how likely a path is to get that far."
_IF_UNCLEAR = "Watch E|x|^2 over more steps, or change the gain a little and study that model."


def judge(
    certificate: Certificate,
    far_field: Estimate,
    from_start: Estimate,
    blown_up: int,
    doubt: str | None = None,
    may_be_artefact: bool = False,
) -> Verdict:
    """`doubt` says why a negative far-field growth would not show boundedness."""
    grows = from_start.low > CLEAR_GROWTH
    if certificate.holds:
        return Verdict("stable", "proof", certificate.reason, _IF_STABLE)
    if certificate.unbounded:
        return Verdict("unstable", "proof", certificate.reason, _IF_UNSTABLE)
    if blown_up and not far_field.high < 0:
        return Verdict(
            "unstable", "estimate", f"{counted(blown_up, 'path')} blew up.", _IF_UNSTABLE
        )
    if far_field.low > 0 and (grows or not may_be_artefact):
        return Verdict("unstable", "estimate", "E|x|^2 grows from a distant start.", _IF_UNSTABLE)
    if far_field.high < 0 and not (doubt or grows):
        reason = "E|x|^2 shrinks from every distant start that was tried."
        return Verdict("stable", "estimate", reason, _IF_STABLE)
    if np.isnan(far_field.value):
        reason = "No growth rate was found far out: the model is undefined or too stiff there."
    elif doubt:
        reason = f"No verdict follows from the growth far out: {doubt}."
    elif far_field.high < 0:
        reason = "E|x|^2 shrinks far out, yet grows from the start for as long as it was followed."
    else:
        reason = "The interval on the growth far out contains zero, the boundary of stability."
    return Verdict("inconclusive", "estimate", reason, _IF_UNCLEAR)

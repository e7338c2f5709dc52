"""Draw a job's progress on standard error."""

import contextlib
import sys
from collections.abc import Iterator

from .threads import progress_to


@contextlib.contextmanager
def progress_bar(anywhere: bool = False) -> Iterator[None]:
    """Show a bar on a terminal, or `anywhere`, once a run has lasted half a second."""
    if not (anywhere or (sys.stderr and sys.stderr.isatty())):
        yield
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=1.0, delay=0.5, leave=False, bar_format=layout) as bar:

        def advance(share: float) -> None:
            bar.update(max(0, min(share, 1) - bar.n))

        with progress_to(advance):
            yield

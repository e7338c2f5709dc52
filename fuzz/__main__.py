"""Fuzz one reader with atheris: python -m fuzz READER [libFuzzer's options].

A reader may refuse a file with an InputError. Any other exception, a crash, a long run or a large
allocation is a finding; it goes to build/fuzz, and belongs in tests/io/test_fuzzed.py.
"""

import contextlib
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rtsim"]):
    import rtsim as rt
    from fuzz.readers import READERS


_WORD = re.compile(rb'"[^"]*"|\[[^][]*\]|[-+\w.]+')
_NUMBERS = b"0 1 -1 2 0.5 1e308 1e999 -1e-320 65536 4294967296 1e30 nan NaN inf"
_EXTREMES = [*_NUMBERS.split(), *b'null true "" [] [[]] {}'.split()]


def mutated(data: bytes, most: int, seed: int) -> bytes:
    """Changed bytes seldom parse, so half of the time a whole word changes instead."""
    draw, words = random.Random(seed), list(_WORD.finditer(data))
    if not words or seed % 2:
        return atheris.Mutate(data, most)
    old, new = draw.choice(words), draw.choice([draw.choice(words)[0], draw.choice(_EXTREMES)])
    return (data[: old.start()] + new + data[old.end() :])[:most]


def main() -> None:
    name, *options = sys.argv[1:]
    reader, corpus = READERS[name], Path("build", "fuzz", name)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, example in enumerate(reader.examples()):
        (corpus / f"example-{index}").write_bytes(example)
    warnings.simplefilter("ignore")

    with tempfile.TemporaryDirectory() as folder:

        def attempt(data: bytes) -> None:
            with contextlib.suppress(rt.InputError):
                reader.read(data, Path(folder))

        limits = [
            "-timeout=20",
            "-rss_limit_mb=4096",
            "-max_len=8192",
            f"-artifact_prefix={corpus}-",
        ]
        atheris.Setup(
            [sys.argv[0], *limits, *options, str(corpus)], attempt, custom_mutator=mutated
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()

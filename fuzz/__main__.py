"""Fuzz one reader with atheris: python -m fuzz READER [libFuzzer's options].

A reader may refuse a file with an InputError. Any other exception, a crash, a long run or a large
allocation is a finding; it goes to build/fuzz, and belongs in tests/io/test_fuzzed.py.
"""

import contextlib
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rtsim"]):
    import rtsim as rt
    from fuzz.readers import READERS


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
        atheris.Setup([sys.argv[0], *limits, *options, str(corpus)], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

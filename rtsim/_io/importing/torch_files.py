"""Read what torch.save wrote, without running any of its code."""

import pickle
import re
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import InputError, import_extra
from ..files import require_room_to_unpack

_SAFE_TORCH, _NEWEST_PROTOCOL = (2, 10), 3
_OLD_FORMAT = pickle.dumps(0x1950A86A20F9469CFC6C, 2)[2:-1]
# torch keeps one list of allowed names for the whole process.
_allowing = threading.Lock()


class Record:
    """Stands for an object of plain data. Its own class is neither imported nor called."""

    state: Any = None

    def __new__(cls, *arguments: Any) -> "Record":
        record = super().__new__(cls)
        vars(record)["arguments"] = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> np.ndarray | None:
        """If it stands for a NumPy array of real numbers."""
        match self.state:
            case (1, tuple(shape), Record() as dtype, bool(is_by_columns), bytes(data)):
                code, order = vars(dtype)["arguments"][0], dtype.state[1]
                if re.fullmatch(r"[<>|=][biuf][1248]", f"{order}{code}"):
                    values = np.frombuffer(data, order + code)
                    return values.reshape(shape, order="F" if is_by_columns else "C")
        return None


class _Dict:
    def __new__(cls, *_: Any) -> Any:
        return {}


def _list(*_: Any) -> list[Any]:
    return []


_RECORDS = {
    "argparse": "Namespace",
    "types": "SimpleNamespace",
    "builtins": "list dict tuple int float str bool range slice frozenset",
    "datetime": "datetime date time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "uuid": "UUID",
    "numpy": "ndarray dtype float32 float64",
    "torch.torch_version": "TorchVersion",
    **dict.fromkeys(("numpy.core.multiarray", "numpy._core.multiarray"), "_reconstruct scalar"),
    **dict.fromkeys(("pathlib", "pathlib._local"), "Path PosixPath WindowsPath PurePosixPath"),
}
_LIGHTNING = "lightning.fabric.utilities.data", "lightning_fabric.utilities.data"
_STAND_INS: list[tuple[Any, str]] = [
    *((Record, f"{module}.{name}") for module, names in _RECORDS.items() for name in names.split()),
    *((_Dict, f"{module}.AttributeDict") for module in _LIGHTNING),
    (_Dict, "pytorch_lightning.utilities.parsing.AttributeDict"),
    (_Dict, "collections.defaultdict"),
    (_list, "collections.deque"),
]


def _pickle_head(file: Path) -> bytes:
    with file.open("rb") as stream:
        head = stream.read(32)
    if not head.startswith(b"PK"):
        if head.startswith(b"\x80") and _OLD_FORMAT not in head:
            raise InputError("it is a plain pickle, which could run code. Save it with torch.save.")
        return head
    with zipfile.ZipFile(file) as archive:
        require_room_to_unpack(archive, copies=2)
        names = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in names or "data.pkl" not in names:
            raise InputError(
                "it is TorchScript or another archive of code, which is never run. If you trust "
                "it, load it and use rt.from_torch; or save module.state_dict() alone."
            )
        with archive.open(names["data.pkl"]) as stream:
            return stream.read(2)


def read_torch_file(file: Path) -> Any:
    torch = import_extra("torch")
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _SAFE_TORCH:
        raise InputError(
            f"torch {torch.__version__} cannot read it safely. Upgrade to 2.10 or later, or save "
            "the tensors as safetensors."
        )
    if (head := _pickle_head(file)).startswith(b"\x80") and head[1] > _NEWEST_PROTOCOL:
        raise InputError(
            f"it has pickle protocol {head[1]}, which torch cannot read without running code. "
            "Save it without pickle_protocol."
        )
    try:
        with _allowing, torch.serialization.safe_globals(_STAND_INS), file.open("rb") as stream:
            return torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise InputError(
            f"it holds pickled objects{f', such as {named[1]}' if named else ''}, whose code is "
            "never run, or it is damaged. Save module.state_dict() alone."
        ) from None

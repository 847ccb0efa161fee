"""Finds a `torch.save` that an exception ended, as Ctrl-C or a signal's handler can.

PyTorch still closes the archive properly then, so only its list of members shows the loss.
The pickle is searched as bytes, and never loaded.
"""

import itertools
import re
import struct
import zipfile

_MAX_PICKLE_BYTES = 4 << 20
_WRITTEN_ON_CLOSING = {"version", "byteorder", ".data/version", ".data/serialization_id"}
# In pickle's protocol 2, a storage's key is followed by its device, its length and BINPERSID.
_MEMO = rb"(?:q.|r....)"
_DEVICE = rb"(?:h.|j....|X.\0\0\0[\w:]{1,40}" + _MEMO + rb")"
_AFTER_A_KEY = _MEMO + _DEVICE + rb"(?:K.|M..|J....|\x8a.{5,9})t" + _MEMO + rb"Q"


def was_interrupted(descriptor: int) -> bool:
    """False for a zip file that PyTorch did not write."""
    try:
        with open(descriptor, "rb", closefd=False) as file, zipfile.ZipFile(file) as archive:
            members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
            pickle = members.get("data.pkl")
            if pickle is None:
                return bool(members) and members.keys() <= _WRITTEN_ON_CLOSING
            if pickle.compress_type != zipfile.ZIP_STORED or pickle.file_size > _MAX_PICKLE_BYTES:
                return False
            pickled = archive.read(pickle)
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError):
        return False
    # Storages are numbered from 0, so the pickle must not refer to the first one that is absent.
    absent = next(b"%d" % n for n in itertools.count() if f"data/{n}" not in members)
    key = re.escape(b"X" + struct.pack("<I", len(absent)) + absent)
    return re.search(key + _AFTER_A_KEY, pickled, re.DOTALL) is not None

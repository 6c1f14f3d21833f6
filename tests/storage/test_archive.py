import io
import os
import pickle
import random
import zipfile
from collections import OrderedDict, deque

import numpy as np
import pytest
import torch

from paceline.storage.archive import UnreadableCheckpoint, read_checkpoint, serialize, snapshot


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key in theirs:
            assert_same(ours[key], theirs[key])
    else:
        assert ours == theirs


def test_reads_what_torch_writes(tmp_path):
    grid = torch.arange(12.0).reshape(3, 4)
    state = {
        "module": torch.nn.Linear(2, 3).state_dict(),
        "views": {"transposed": grid.T, "slice": grid[1:, ::2], "scalar": grid[2, 3], "empty": torch.zeros(0, 5)},
        "types": {str(dtype): grid.to(dtype) for dtype in (torch.uint8, torch.bool, torch.int64, torch.bfloat16)},
        "plain": [None, True, 2**100, 0.5, "é", b"\x00\xff", b"", (1, 2), OrderedDict(a=1)],
    }
    torch.save(state, tmp_path / "a.pt")
    assert_same(read_checkpoint(tmp_path / "a.pt"), state)


def test_reads_real_ml_agents_checkpoints(corpus):
    paths = list(corpus.glob("runs/*/*/checkpoint.pt"))
    assert paths
    for path in paths:
        assert_same(read_checkpoint(path), torch.load(path, map_location="cpu", weights_only=True))


def test_snapshot_is_a_plain_copy():
    weight, column = torch.nn.Parameter(torch.ones(2)), np.ones(2, np.float32)
    saved = snapshot({"weight": weight, "column": column, "recent": deque([np.float32(0.5)]), "shape": weight.shape})
    weight.data += 1
    column += 1
    assert_same(saved, {"weight": torch.ones(2), "column": torch.ones(2), "recent": [0.5], "shape": (2,)})
    assert type(saved["recent"][0]) is float and type(saved["shape"]) is tuple
    with pytest.raises(TypeError, match="plain data"):
        snapshot({"function": print})


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("container", ["zip", "legacy", "pickle"])
def test_loading_runs_no_code(tmp_path, container):
    path, proof = tmp_path / "hostile.pt", tmp_path / "proof"
    state = {"Policy": MakesFolder(proof)}
    if container == "pickle":
        path.write_bytes(pickle.dumps(state))
    else:
        torch.save(state, path, _use_new_zipfile_serialization=container == "zip")
    with pytest.raises(UnreadableCheckpoint, match="mkdir" if container == "zip" else "not a checkpoint"):
        read_checkpoint(path)
    assert not proof.exists()
    torch.load(path, weights_only=False) if container != "pickle" else pickle.loads(path.read_bytes())
    assert proof.exists()  # the file really is hostile


def repacked(state, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(serialize(state))) as source, zipfile.ZipFile(packed, "w", compression) as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return packed.getvalue()


def test_a_tensor_cannot_reach_past_its_data(tmp_path):
    path = tmp_path / "short.pt"
    path.write_bytes(repacked({"a": torch.ones(100)}, lambda name, data: data[:8] if "/data/" in name else data))
    with pytest.raises(UnreadableCheckpoint, match="out of bounds"):
        read_checkpoint(path)


def test_a_small_file_cannot_unpack_to_a_huge_one(tmp_path):
    path = tmp_path / "packed.pt"
    path.write_bytes(repacked({"a": torch.zeros(10_000)}, compression=zipfile.ZIP_DEFLATED))
    with pytest.raises(UnreadableCheckpoint, match="compressed"):
        read_checkpoint(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    state = {"step": 7, "weight": torch.arange(300.0)}
    good, path, generator, refused = serialize(state), tmp_path / "a.pt", random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(good)
        damaged[generator.randrange(len(good))] ^= 1 << generator.randrange(8)
        path.write_bytes(damaged)
        try:
            assert_same(read_checkpoint(path), state)
        except UnreadableCheckpoint:
            refused += 1
    assert refused > 100

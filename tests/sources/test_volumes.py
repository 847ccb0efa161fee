from types import SimpleNamespace

import psutil
import pytest

from monitor.sources.volumes import volume_of

MOUNTS = [
    ("/dev/sda1", "/", "ext4"),
    ("auto.shared", "/shared", "autofs"),
    ("filer:/export/ml/", "/shared", "nfs4"),
    ("10.0.0.7:/export/ml", "/again", "nfs"),
    ("tmpfs", "/shared/local", "tmpfs"),
    ("10.0.0.1@o2ib:10.0.0.2@o2ib:/scratch", "/lustre", "lustre"),
    ("bucket", "/gcs", "fuse.gcsfuse"),
]


@pytest.mark.parametrize(
    ("path", "volume"),
    [
        ("/jobs/a", "node1"),
        ("/shared/a", "nfs:/export/ml"),
        ("/again/a", "nfs:/export/ml"),
        ("/shared-not/a", "node1"),
        ("/shared/local/a", "node1"),
        ("/lustre/a", "lustre:/scratch"),
        ("/gcs/a", "gcsfuse:bucket"),
    ],
)
def test_volume_of(monkeypatch, path, volume):
    mounts = [SimpleNamespace(device=d, mountpoint=m, fstype=t) for d, m, t in MOUNTS]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert volume_of(path, "node1") == volume

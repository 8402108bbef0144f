"""How many cores a process may use, on a made-up machine with 64."""

import os
from functools import partial

import pytest
from support import run_script

from symkern.core import cpu


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes files, in which {root} is their folder, and gives the count."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48), raising=False)
    monkeypatch.setattr(cpu, "_granted_cores", partial(cpu._granted_cores, str(tmp_path)))
    for name in ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT"):
        monkeypatch.delenv(name, raising=False)

    def count(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.format(root=tmp_path) + "\n")
        return cpu.core_count()

    return count


@pytest.mark.parametrize("name", ["OMP_NUM_THREADS", "PYTHON_CPU_COUNT"])
def test_a_variable_lowers_the_count_unless_it_is_junk(name, machine, monkeypatch):
    expected = {"3": 3, " 4 ,2": 4, "100": 48}
    expected |= dict.fromkeys(["", "0", "-1", "1.5", "default", ",2", "²"], 48)
    for text, count in expected.items():
        monkeypatch.setenv(name, text)
        assert machine({}) == count, text


def version_2(group, top="/", **quotas):
    mounts = f"22 1 8:1 / / rw - ext4 /dev/a rw\n30 22 0:26 {top} {{root}}/v\\0402 rw shared:4"
    files = {f"v 2/{name.replace('_', '/')}/cpu.max": text for name, text in quotas.items()}
    return files | {"cgroup": f"0::{group}", "mountinfo": f"{mounts} - cgroup2 cgroup2 rw"}


def version_1(group, top="/", **quotas):
    files = {
        "cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{group}\n1:name=systemd:/other\n0::/other",
        "mountinfo": "29 22 0:25 / {root}/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"30 22 0:26 {top} {{root}}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
    }
    for name, quota in quotas.items():
        folder = f"cpu/{name.replace('_', '/')}"
        files |= {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "50000"}
    return files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (version_2("/", _="200000 100000"), 2),  # Docker, with a namespace
        (version_2("/", _="max 100000"), 48),
        (version_2("/", _="1000 100000"), 1),
        (version_2("/a/b", a="250000 100000", a_b="max 100000"), 3),
        (version_2("/a/b/c", a="800000 100000", a_b="400000 100000", d="1 1"), 4),
        (version_2("/a/b", a="junk", a_b="500000 100000"), 5),
        (version_2("/x\\x2d:y/a", top="/x\\134x2d:y", a="600000 100000"), 6),
        (version_2("/../a", _="100000 100000"), 48),  # The process is outside the namespace.
        (version_1("/docker/id", top="/docker/id", _="100000"), 2),  # Docker, without one
        (version_1("/a/b", _="-1", a="150000", a_b="-1", other="1"), 3),
        (version_1("/a", _="-1", a="-1"), 48),
        (version_1("/ab", top="/a", _="50000"), 48),
        ({"cgroup": "junk", "mountinfo": "junk"}, 48),
    ],
)
def test_a_quota_lowers_the_count(files, expected, machine):
    assert machine(files) == expected


def test_symkerns_own_variable_wins():
    script = """
        import os, symkern as sk
        os.environ.pop("SYMKERN_NUM_THREADS", None)
        print(sk.get_num_threads())
        os.environ["SYMKERN_NUM_THREADS"] = "5"
        print(sk.get_num_threads())
    """
    assert run_script(script, env={"OMP_NUM_THREADS": 1}).split() == ["1", "5"]

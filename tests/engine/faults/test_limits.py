"""Memory, descriptors and cores: what does not fit is refused at construction."""

import gc
import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next._core import limits
from tests.engine.faults.envs import Plain
from tests.engine.faults.helpers import assert_gone, run

MIB = 2**20


@pytest.fixture
def system_files(tmp_path, monkeypatch):
    """Writes the files that `limits` then reads in place of /proc and /sys."""
    monkeypatch.setattr(limits, "_ROOT", tmp_path / "root")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))

    def write(files):
        for name, text in files.items():
            path = tmp_path / "root" / name.replace("cg/", "sys/fs/cgroup/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")

    return write


def test_cgroup_v2(system_files):
    system_files(
        {
            "proc/self/cgroup": "0::/job/step",
            "proc/meminfo": "MemTotal: 9000000 kB\n\nMemAvailable: 512000 kB",
            "cg/job/step/memory.max": "max",
            "cg/job/step/cpu.max": "max 100000",
        }
    )
    assert (limits.available_memory(), limits.available_cores()) == (500 * MIB, 16)
    system_files(
        {
            "cg/job/memory.max": f"{300 * MIB}",
            "cg/job/memory.stat": f"anon {80 * MIB}\nfile {200 * MIB}\nshmem {20 * MIB}",
            "cg/job/cpu.max": "300000 100000",
        }
    )
    assert (limits.available_memory(), limits.available_cores()) == (200 * MIB, 3)
    system_files({"cg/job/step/cpu.max": "10000 100000", "cg/job/memory.max": "1"})
    assert (limits.available_memory(), limits.available_cores()) == (0, 1)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_folder(system_files):
    system_files(
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/\n0::/",
            "cg/memory/memory.limit_in_bytes": f"{300 * MIB}",
            "cg/memory/memory.stat": f"rss 1\ntotal_rss {100 * MIB}\ntotal_cache {150 * MIB}",
            "cg/cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cg/cpu,cpuacct/cpu.cfs_period_us": "100000",
        }
    )
    assert (limits.available_memory(), limits.available_cores()) == (200 * MIB, 16)
    system_files({"cg/cpu,cpuacct/cpu.cfs_quota_us": "200000"})
    assert limits.available_cores() == 2


def test_a_system_with_none_of_those_files(system_files, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert limits.available_memory() == psutil.virtual_memory().total
    assert limits.available_cores() == os.cpu_count()


def test_buffers_that_do_not_fit_are_refused(backend, rig, system_files):
    system_files({"proc/meminfo": "MemAvailable: 102400 kB"})
    factories = rig.factories(4, observation_space=spaces.MultiBinary(10 * MIB))
    with pytest.raises(MemoryError, match=r"need 120\.0 MiB.*only 100 MiB") as caught:
        sn.make_vec(factories, **backend)
    assert isinstance(caught.value, sn.VecEnvError)
    assert rig.copies("closed") == rig.copies("built") != []
    assert_gone(rig.pids())


def test_real_limits_on_memory(tmp_path):
    """The file size limit stands in for a disk or a tmpfs that is full."""
    code = """
        import resource, psutil
        from gymnasium import spaces
        from supersuit_next._backends.processes import system

        def attempt(workers):
            kwargs = {"observation_space": spaces.MultiBinary(2**20)}
            try:
                sn.make_vec(Plain, 100, num_workers=workers, env_kwargs=kwargs)
            except sn.VecEnvError as error:
                print(isinstance(error, MemoryError), "need 300.0 MiB" in str(error))

        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        for system.LINUX in (True, False):
            attempt(1)
        most = psutil.Process().memory_info().vms + 200 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        attempt(0)
    """
    assert run(tmp_path, code) == "True True\n" * 3


def test_dev_shm_is_not_used_and_close_frees_the_memory():
    def held(pid):
        """The lines about files that the process has mapped or open."""
        links = [os.path.realpath(each) for each in Path(f"/proc/{pid}/fd").iterdir()]
        return Path(f"/proc/{pid}/maps").read_text().splitlines() + links

    def count(pid, word):
        return sum(word in line for line in held(pid))

    gc.collect()
    before = {word: count("self", word) for word in ("/dev/shm", "memfd:supersuit_next")}
    factory = partial(Plain, observation_space=spaces.MultiBinary(4 * MIB), lives=None)
    with sn.make_vec(factory, 6, num_workers=1) as envs:
        observations = envs.reset(seed=0)[0]
        assert observations.nbytes > 64 * MIB
        assert np.all(observations.any(axis=1))
        assert count(envs.call("pid")[0], "/dev/shm") == 0
        assert count("self", "/dev/shm") == before["/dev/shm"]
        assert count("self", "memfd:supersuit_next") > before["memfd:supersuit_next"]
    assert count("self", "memfd:supersuit_next") == before["memfd:supersuit_next"]


def test_descriptors_run_out(tmp_path):
    """With each number to spare, it is refused and leaks nothing, until it works."""
    code = """
        import resource, psutil
        me, hard = psutil.Process(), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        used = me.num_fds() - 1  # counting takes one
        for spare in range(20):
            resource.setrlimit(resource.RLIMIT_NOFILE, (used + spare, hard))
            try:
                with sn.make_vec(Plain, 2, num_workers=2) as envs:
                    assert_recovers(envs)
                break
            except sn.VecEnvError as error:
                assert isinstance(error, OSError), error
                refusal = error
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            assert (me.children(), me.num_fds() - 1) == ([], used)
        print(spare, refusal)

        # Numbers that select() cannot take.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        files = [open(os.devnull) for _ in range(1024)]
        with sn.make_vec(Plain, num_workers=1) as envs:
            assert_recovers(envs)
    """
    spare, promised = re.match(r"(\d+) .* (\d+) file descriptors", run(tmp_path, code)).groups()
    assert 0 < int(spare) <= int(promised)


@pytest.mark.parametrize("workers", [0, 2])
def test_impossible_numbers_of_copies_are_refused_before_many_are_built(tmp_path, workers):
    code = f"""
        import resource
        from gymnasium import spaces

        class Heavy(Faulty):
            def __init__(self, **toy):
                super().__init__(rig, 0, **toy)
                self.screen = np.ones(2**23, np.uint8)

        def attempt(make):
            try:
                make()
            except sn.VecEnvError as error:
                print(isinstance(error, MemoryError), error)

        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        large = dict(observation_space=spaces.MultiBinary(2**22))
        for copies, toy in ((10**5, large), (10**6, None), (10**9, None), (10**400, None)):
            attempt(lambda: sn.make_vec(Heavy, copies, num_workers={workers}, env_kwargs=toy))
        attempt(lambda: sn.concat_vec_envs_v1(sn.pettingzoo_env_to_vec_env_v1(Plain()), 10**12))
        print(len(rig.copies("built")), len(rig.copies("closed")))
    """
    *refusals, counts = run(tmp_path, code).splitlines()
    causes = [*["MiB each, [0-9,]+ more copies"] * 2, *["Even with no env"] * 3]
    for refusal, cause in zip(refusals, causes, strict=True):
        assert re.match(f"True .*{cause}.* need [0-9,.]+ MiB.* only [0-9,]+ MiB", refusal), refusal
    built, closed = map(int, counts.split())
    assert 0 < built == closed < 50


def test_an_impossible_number_of_workers_is_refused_before_any_starts(system_files):
    children = psutil.Process().children()
    system_files({"proc/meminfo": "MemAvailable: 1024000 kB"})
    with pytest.raises(MemoryError, match=r"100 workers need 2,000\.0 MiB.*only 1,000 MiB"):
        sn.make_vec(Plain, 100, num_workers=100)
    system_files({"proc/self/cgroup": "0::/job", "cg/job/pids.max": "20"})
    with pytest.raises(OSError, match=r"limit is 20 processes.*need 30 processes"):
        sn.make_vec(Plain, 30, num_workers=30)
    assert psutil.Process().children() == children


def test_a_broken_factory_is_not_called_for_every_copy():
    calls = []
    with pytest.raises(sn.EnvError, match="Copy 0 raised ZeroDivisionError"):
        sn.make_vec(lambda: calls.append(1) or 1 / 0, 10**5)
    assert len(calls) < 10

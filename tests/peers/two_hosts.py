"""CPU ranks on two hosts that share a link and no working folder.

python two_hosts.py --bin build/bin

The hosts are network namespaces, so this needs root and iproute2, besides Open MPI.
"""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from caffe_support import Skip, main, mini_run, options, tool

HOSTS = {"first": "192.0.2.1", "second": "192.0.2.2"}
TIMEOUT = 10
NET = """
layer { name: "data" type: "Data" top: "data" top: "label"
  data_param { source: "set/train_lmdb" batch_size: 4 } }
layer { name: "hidden" type: "InnerProduct" bottom: "data" top: "hidden"
  inner_product_param { num_output: 64 weight_filler { type: "xavier" } } }
layer { name: "drop" type: "Dropout" bottom: "hidden" top: "hidden" }
layer { name: "score" type: "InnerProduct" bottom: "hidden" top: "score"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""


def namespace(host):
    return f"minitrain-{os.getpid()}-{host}"


def ip(words):
    return subprocess.check_output(["ip", *words.split()], text=True)


def processes(host):
    return [int(pid) for pid in ip(f"netns pids {namespace(host)}").split()]


@contextmanager
def hosts():
    """Makes both, and ./enter, which stands in for ssh."""
    first, second = map(namespace, HOSTS)
    if not (shutil.which("mpirun") and (options.bin / "../lib/libminitrain_mpi.so").exists()):
        raise Skip("this build or machine has no MPI")
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", first]).returncode != 0:
        raise Skip("cannot make a network namespace")
    try:
        ip(f"netns add {second}")
        ip(f"link add wire netns {first} type veth peer name wire netns {second}")
        for host, address in HOSTS.items():
            ip(f"-n {namespace(host)} address add {address}/24 dev wire")
            for device in ("lo", "wire"):
                ip(f"-n {namespace(host)} link set {device} up")
        names = " ".join(f"{address}) host={host};;" for host, address in HOSTS.items())
        Path("enter").write_text(
            f"#!/bin/sh\ncase $1 in {names} *) exit 255;; esac; shift\n"
            f'exec ip netns exec {namespace("$host")} unshare --uts sh -c "hostname $host; $*"\n'
        )
        Path("enter").chmod(0o755)
        yield
    finally:
        for host in HOSTS:
            for pid in processes(host):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            ip(f"netns delete {namespace(host)}")


def write_job(folder, solver_lines, spoiled=None):
    Path(folder).mkdir()
    labels = np.arange(48) % 4
    if spoiled is not None:
        labels[spoiled] = 4
    np.save("images.npy", np.random.default_rng(0).standard_normal((48, 1, 16, 16), np.float32))
    np.save("labels.npy", labels)
    flags = ["--labels", "labels.npy", "--keep-order", "--val-share", "0"]
    tool("mini_data", "npy", "images.npy", f"{folder}/set", *flags)
    Path(folder, "net.prototxt").write_text(NET)
    Path(folder, "solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" random_seed: 1 '
        f'display: 20 snapshot_prefix: "run" {solver_lines}'
    )


def start(ranks_a_host):
    """Each rank works in the folder that has its host's name."""
    slots = ",".join(f"{address}:{ranks_a_host}" for address in HOSTS.values())
    Path("rank").write_text(
        f"cd $(hostname); exec {options.bin}/mini_train --solver solver.prototxt --device cpu "
        f"--rank-timeout {TIMEOUT}"
    )
    settings = {
        "plm_rsh_agent": Path("enter").absolute(),
        "orte_execute_quiet": 1,
        "mpi_yield_when_idle": 1,
    }
    env = {f"OMPI_MCA_{name}": str(value) for name, value in settings.items()}
    mpirun = f"timeout -k 5 90 mpirun --allow-run-as-root --bind-to none --host {slots} sh rank"
    with open("log", "w") as log:  # a cut-off daemon of Open MPI's would hold a pipe open
        return subprocess.Popen(
            ["./enter", HOSTS["first"], mpirun],
            env={**os.environ, **env, "OMP_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stderr=log,
        )


def finish(job, status):
    job.wait()
    log = Path("log").read_text()
    assert job.returncode == status, f"mpirun gave {job.returncode}:\n{log[-2000:]}"
    return log


def await_that(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, Path("log").read_text()[-2000:]
        time.sleep(0.1)


def ranks_on(host):
    names = []
    for pid in processes(host):
        with suppress(OSError):
            names.append(Path(f"/proc/{pid}/comm").read_text())
    return names.count("mini_train\n")


@hosts()
def four_ranks():
    write_job("alone", "max_iter: 12 iter_size: 4")
    for host in HOSTS:
        write_job(host, "max_iter: 12")
    finish(start(2), 0)
    assert not list(Path("second").glob("run*"))
    os.chdir("alone")
    tool("mini_train", "--solver", "solver.prototxt", "--device", "cpu")
    alone, together = (
        mini_run(NET, {}, "--blobs", "score", "--weights", f"{folder}/run_iter_12.caffemodel")
        for folder in (".", "../first")
    )
    difference = np.abs(alone["score"] - together["score"]).max()
    assert difference <= 1e-5, difference
    return f"scores differ from those of iter_size 4 by {difference:.1g}"


@hosts()
def bad_label():
    write_job("first", "max_iter: 50")
    write_job("second", "max_iter: 50", spoiled=29)
    log = finish(start(1), 3)
    assert log.count("error[") == 1, log
    for line in (
        "error[label-out-of-range]: label 4 is outside [0, 4)",
        "  blob     label[1], train iteration 3",
        "  rank     1 on second",
        "  state    no update used this batch; saved run_iter_3.solverstate",
    ):
        assert line in log.splitlines(), log


@hosts()
def cut_link():
    """The ranks end by themselves. mpirun waits until TCP gives up, so it gets fewer retries."""
    retries = "echo 5 > /proc/sys/net/ipv4/tcp_retries2"
    subprocess.run(["./enter", HOSTS["first"], retries], check=True)
    for host in HOSTS:
        write_job(host, "max_iter: 100000000")
    job = start(1)
    await_that(lambda: "Iteration 20, lr" in Path("log").read_text())
    assert [ranks_on(host) for host in HOSTS] == [1, 1]
    ip(f"-n {namespace('second')} link set wire down")
    began = time.monotonic()
    await_that(lambda: not any(map(ranks_on, HOSTS)))
    ranks = time.monotonic() - began
    log = finish(job, 4)
    assert f"error[rank-mismatch]: the job has not moved for {TIMEOUT} s" in log, log
    return f"the ranks ended after {ranks:.0f} s, and mpirun after {time.monotonic() - began:.0f} s"


if __name__ == "__main__":
    main(__doc__, {"four ranks": four_ranks, "a bad label": bad_label, "a cut link": cut_link})

"""A Dask cluster on loopback, started as users start one."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager


@contextmanager
def dask_cluster(folder, workers, tls=None):
    """Real processes, in a folder of their own and without the tests on their path."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder.mkdir()
    address, local = (
        f"{'tls' if tls else 'tcp'}://127.0.0.1:{port}",
        ["--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    )
    local += ["--tls-ca-file", tls["ca"], "--tls-cert", tls["cert"], "--tls-key", tls["key"]] if tls else []
    commands = [["scheduler", "--host", address]]
    commands += [
        ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", *extra] for extra in workers
    ]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(
                subprocess.Popen([sys.executable, "-m", "dask", *command, *local], cwd=folder, env=environment)
            )
            stack.callback(processes[-1].wait)
            stack.callback(processes[-1].kill)
        from distributed import Client, Security

        keys = {"tls_ca_file": tls["ca"], "tls_client_cert": tls["cert"], "tls_client_key": tls["key"]} if tls else {}
        with Client(address, security=Security(**keys), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(len(workers), 60)
        yield address, processes[1:]

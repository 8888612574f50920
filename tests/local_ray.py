"""The one way in which tests and benchmarks start Ray: on loopback, talking to nothing else.

Even with usage statistics off, Ray's head reaches out twice. It asks the cloud providers' metadata
addresses where it is running, unless `~/ray_bootstrap_config.yaml` exists. And it tells Ray's
statistics server that statistics are off, unless `ray.init` started it. So neither `ray start
--head` nor `ray.cluster_utils.Cluster` may start the head.
"""

import contextlib
import os
import secrets
import sys
import tempfile
from pathlib import Path
from unittest import mock

LOOPBACK = "127.0.0.1"

# Ray reads some of these as it is imported.
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: do not look for an outside address
    "RAY_ENABLE_AUTO_CONNECT": "0",  # a stray call must not start a Ray with the defaults
    "RAY_AUTH_MODE": "token",
}


@contextlib.contextmanager
def local_ray(num_cpus, **options):
    """Start a Ray and join it. Child processes find it through `RAY_ADDRESS`."""
    if "ray" in sys.modules and any(os.environ.get(k) != v for k, v in SETTINGS.items()):
        raise RuntimeError("Ray was imported before its settings were made. Import it later.")
    os.environ.update(SETTINGS)
    import ray

    # Ray's sockets go in here too, and their paths must be short.
    folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
    secret = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with folder as home, mock.patch.dict(os.environ, secret, RAY_TMPDIR=home):
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            with _at_home():
                context = ray.init(
                    "local",
                    num_cpus=num_cpus,
                    include_dashboard=False,
                    _node_ip_address=LOOPBACK,
                    object_store_memory=2**29,
                    logging_level="warning",
                    **options,
                )
            os.environ["RAY_ADDRESS"] = context.address_info["gcs_address"]
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def second_node(**resources):
    """Add a node to the `local_ray`. Gives a function that kills it as a power cut would."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.head_node = ray._private.worker.global_worker.node
    with _at_home():
        node = cluster.add_node(node_ip_address=LOOPBACK, include_dashboard=False, **resources)

    def remove():
        if node in cluster.worker_nodes:
            cluster.remove_node(node, allow_graceful=False)

    try:
        yield remove
    finally:
        remove()


def _at_home():
    return mock.patch.dict(os.environ, HOME=os.environ["RAY_TMPDIR"])

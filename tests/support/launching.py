"""Ranks that make their own group, or are inside one of the caller's making."""

import os
import socket

import torch.distributed as dist

from ssl_toolbox.core.distributed.group import destroy_group
from ssl_toolbox.testing import Ranks


def leave():
    dist.barrier()  # another rank may still be connecting
    destroy_group()


def as_launched(function, port, *arguments):
    leave()
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
    return function(*arguments)


def launch(count, function, *arguments):
    """The ranks start outside any group, with a store that outlives them, as under torchrun."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), use_libuv=False)
    with Ranks(count, as_launched, function, store.port, *arguments) as ranks:
        return ranks.results()


def regroup(backend, folder):
    """Replaces the group of `Ranks` with one of another backend."""
    rank, count = dist.get_rank(), dist.get_world_size()
    leave()
    dist.init_process_group(backend, (folder / "store").as_uri(), rank=rank, world_size=count)

"""The qnngp command as a subprocess that uses the fake server: command.py URL KILL_POINT ARGUMENTS...

KILL_POINT is "never", or "before:N" or "after:N" for a SIGKILL around the Nth write of the job store or a shard.
"""

import os
import signal
import sys
from itertools import count

from tests.support import isolation

if __name__ == "__main__":
    isolation.isolate_process()
    import pytest

    from qnngp_pl import cli
    from qnngp_pl.utils import files
    from tests.support.ibm.fake_server import redirect_client

    url, kill_point, sys.argv[1:] = sys.argv[1], sys.argv[2], sys.argv[3:]
    redirect_client(pytest.MonkeyPatch(), url)
    original_write, write_counter = files.write_atomically, count(1)

    def write_or_kill(path, content):
        write_number = next(write_counter) if path.parent.name in ("jobs", "networks") else 0
        if kill_point == f"before:{write_number}":
            os.kill(os.getpid(), signal.SIGKILL)
        original_write(path, content)
        if kill_point == f"after:{write_number}":
            os.kill(os.getpid(), signal.SIGKILL)

    files.write_atomically = write_or_kill
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cli.main()

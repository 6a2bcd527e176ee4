"""Real processes that start at once: they are forked from one that has imported torch and loaded the kernels."""

import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

PATIENCE = 120


class Launcher:
    """Runs one program at a time."""

    def __init__(self):
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.server, self.pid = subprocess.Popen([sys.executable, __file__], env=variables, **pipes), None

    def start(self, folder, line=None, before=""):
        """Run the Python in `before`, and then the command `line`, if there is one."""
        code = before + f"\nsys.exit(main({line.split()!r}))" if line else before
        self.log = folder / "output.txt"
        print(json.dumps([str(folder), code]), file=self.server.stdin)
        self.pid = int(self.server.stdout.readline())

    def wait(self):
        """Its status, and what it printed."""
        status, self.pid = int(self.server.stdout.readline()), None
        return status, self.log.read_text()

    def run(self, folder, line=None, before=""):
        self.start(folder, line, before)
        return self.wait()

    def stop(self, number):
        os.kill(self.pid, number)
        return self.wait()

    def close(self):
        self.server.communicate("")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def is_running(process):
    status = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True, text=True).stdout
    return bool(status.strip()) and "Z" not in status


def serve():
    import contextlib
    import signal

    import pettingtimat as pt
    from pettingtimat.cli import main

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        main(["train", "toys:Toy", "--steps", "1", "--batch", "64", "--out", folder])
        main(["collect", "random", "toys:Toy", "--episodes", "4", "--out", f"{folder}/a.h5"])
        main(["pretrain", f"{folder}/a.h5", "--steps", "1", "--out", f"{folder}/b"])
    for request in sys.stdin:
        folder, code = json.loads(request)
        log = os.open(Path(folder, "output.txt"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if not (child := os.fork()):
            os.chdir(folder)
            os.dup2(log, 1)
            os.dup2(log, 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            status = 0
            try:
                exec(code, {"main": main, "os": os, "pt": pt, "sys": sys})
            except SystemExit as error:
                status = error.code
            except BaseException:
                traceback.print_exc()
                status = 1
            sys.stdout.flush()
            os._exit(status)
        os.close(log)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()

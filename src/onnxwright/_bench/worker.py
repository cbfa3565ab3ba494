"""The child process in which a model is timed: `python worker.py MODULE`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # onnxwright may not be installed.
    from onnxwright._bench.stopwatch import Stopwatch
    from onnxwright._runners.worker import serve

    serve(sys.argv[1], lambda module: Stopwatch(module).respond)

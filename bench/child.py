"""The child process: `python -m bench.child JOB_FILE ANSWER_FILE`."""

import pickle
import sys
from pathlib import Path

from bench.measure import measure
from bench.records import Measurement

LONGEST_DETAIL = 300


def main(job_file: Path, answer_file: Path) -> None:
    job = pickle.loads(job_file.read_bytes())
    try:
        answer = measure(job)
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())
        answer = Measurement(job.configuration, "failed", detail[:LONGEST_DETAIL])
    answer_file.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

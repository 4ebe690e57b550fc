"""What the runs of one target leave on disk."""

import hashlib
import os


class Records:
    def __init__(self, folder):
        self.folder = folder
        self.corpus, self.findings, self._tallies = folder / "corpus", folder / "findings", folder / "tallies"
        for part in self.corpus, self.findings, self._tallies:
            part.mkdir(parents=True, exist_ok=True)

    def add(self, inputs):
        for data in inputs:
            if not (file := self.corpus / hashlib.sha1(data).hexdigest()).exists():
                file.write_bytes(data)

    def tally(self, seconds, executions):
        """Written over the last one, which is never longer, so that a crash cannot leave the file empty."""
        with open(os.open(self._tallies / str(os.getpid()), os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
            file.write(f"{seconds:.2f} {executions}")

    def totals(self):
        """The processor seconds and the executions of all runs."""
        runs = [file.read_text().split() or (0, 0) for file in self._tallies.iterdir()]
        return sum(float(seconds) for seconds, _ in runs), sum(int(count) for _, count in runs)

    def note(self, kind, data, report):
        """Keep the shortest input of each kind."""
        file = self.findings / f"{kind}.input"
        if not file.exists() or len(data) < file.stat().st_size:
            file.write_bytes(data)
            file.with_suffix(".txt").write_text(report, errors="backslashreplace")

    def take_findings(self):
        inputs = [file.read_bytes() for file in self.findings.glob("*.input")]
        for file in [*self.findings.glob("*.input"), *self.findings.glob("*.txt")]:
            file.unlink()
        return inputs

"""Publishes the files of a build together, and only if the build succeeds.

A build writes into `ARCHIVE.incomplete/`. If it fails or is killed, that directory stays, with the tools'
logs and the hash of the earlier archive, which is how `flash` knows that the archive is out of date.
"""

import hashlib
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kern2hw.compiler.archive import is_archive_name
from kern2hw.errors import Error
from kern2hw.files import PathName, check_outputs, is_same_file, write_files

_SUPERSEDED_HASH = "superseded.sha256"
_LOGS = ("yosys.log", "nextpnr-ecp5.log", "timing.log")


@dataclass(frozen=True)
class BuildOutputs:
    """Where a build's files go. `name` is their base name."""

    name: str
    directory: Path
    archive_path: Path

    @staticmethod
    def from_option(source: Path, output: Path | None) -> BuildOutputs:
        """Interpret `-o output`, for a program whose first file is `source`."""
        if output and is_archive_name(output) and not output.is_dir():
            return BuildOutputs(output.stem, get_output_directory(output), output)
        directory = output or Path("build", source.stem)
        return BuildOutputs(source.stem, directory, directory / f"{source.stem}.k2h")

    @property
    def paths(self) -> list[Path]:
        """The files that a build replaces or removes."""
        names = [f"{self.name}{suffix}" for suffix in (".v", ".lpf", ".bit")]
        names += ["report.json", "report.html", *_LOGS]
        return [*(self.directory / name for name in names), self.archive_path]

    @contextmanager
    def stage_files(self, inputs: Collection[PathName]) -> Iterator[Path]:
        """Yield the directory to write into, and publish its files unless an exception is raised.

        The caller may add to `inputs` meanwhile. None of them is ever replaced.
        """
        staging = get_staging_directory(self.archive_path)
        check_outputs([*self.paths, *staging.glob("*")], inputs)
        superseded_hash = _hash_file(self.archive_path)
        if staging.exists():
            shutil.rmtree(staging)
        created_parents = [parent for parent in staging.parents if not parent.exists()]
        staging.mkdir(0o700, parents=True)
        if superseded_hash:
            (staging / _SUPERSEDED_HASH).write_text(superseded_hash, "ascii")
        try:
            yield staging
        except BaseException:
            with suppress(OSError):  # only empty directories go
                for directory in (staging, *created_parents):
                    directory.rmdir()
            raise
        self._publish_files(staging, inputs)
        shutil.rmtree(staging)

    def _publish_files(self, staging: Path, inputs: Collection[PathName]) -> None:
        check_outputs(self.paths, inputs)
        contents = {
            self.directory / file.name: file.read_bytes()
            for file in staging.iterdir()
            if file.is_file() and file.name not in (_SUPERSEDED_HASH, self.archive_path.name)
            if not any(is_same_file(self.directory / file.name, path) for path in inputs)
        }
        contents[self.archive_path] = (staging / self.archive_path.name).read_bytes()
        self.directory.mkdir(parents=True, exist_ok=True)
        # An archive with an access key is private, and the Verilog and the bitstream contain that key too.
        write_files(contents, private=not (staging / self.archive_path.name).stat().st_mode & 0o077)
        for path in self.paths:
            if path not in contents:  # such as the bitstream of an earlier build, after --rtl-only
                path.unlink(missing_ok=True)


def get_output_directory(archive: Path) -> Path:
    """Return the directory in which `build -o ARCHIVE` writes the outputs other than `archive`."""
    output_directory = archive.with_suffix("")
    is_taken = output_directory.is_file()  # often the host executable
    return archive.with_suffix(".build") if is_taken else output_directory


def get_staging_directory(archive: Path) -> Path:
    return archive.with_name(f"{archive.name}.incomplete")


def check_not_superseded(archive: Path) -> None:
    """Raise `Error` if a build that was to replace `archive` has failed or is still running."""
    staging = get_staging_directory(archive)
    marker = staging / _SUPERSEDED_HASH
    if marker.is_file() and marker.read_bytes() == _hash_file(archive).encode():
        raise Error(
            f"{archive} is older than a build that failed or has not finished (see {staging}); "
            "build it again, or flash the older bitstream with --force"
        )


def _hash_file(path: Path) -> str:
    """Return the SHA-256 of `path`, or "" if there is no such file."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

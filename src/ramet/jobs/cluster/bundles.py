"""Git bundles: written without touching a ref, and checked before a repository takes them in."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from itertools import takewhile
from pathlib import Path
from typing import IO

from ramet.errors import GitError, RametError
from ramet.git.repository import Repository
from ramet.git.runner import Git

# A pack for each of a thousand items would slow every git command down.
_UNPACKED_BELOW = 1 << 20

# Blemishes that many old histories have, and that harm nobody.
_TOLERATED = (
    *("badDate", "badDateOverflow", "badEmail", "badFilemode", "badName", "badTagName"),
    *("badTimezone", "missingEmail", "missingNameBeforeEmail", "missingSpaceBeforeDate"),
    *("missingSpaceBeforeEmail", "missingTaggerEntry", "zeroPaddedDate", "zeroPaddedFilemode"),
)
_STRICT = "--strict=" + ",".join(f"{name.lower()}=ignore" for name in _TOLERATED)


class BadBundle(RametError):
    """It is damaged or incomplete, or holds an object that `git fsck` rejects."""


def write_bundle(
    repo: Repository, file: Path, wants: Collection[str], haves: Iterable[str]
) -> None:
    """Bundle what `wants` reach and the commits in `haves` do not. Unknown `haves` are ignored.

    `git bundle create` takes only refs, so the header is written here.
    """
    git = _unreplaced(repo)
    answers = git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=_lines(haves))
    known = [line.split()[0] for line in answers.lines if line.endswith(" commit")]
    algorithm = "sha1" if len(next(iter(wants))) == 40 else "sha256"
    header = [
        "# v3 git bundle",
        f"@object-format={algorithm}",
        *(f"-{commit}" for commit in known),
        *(f"{oid} refs/bundled/{oid}" for oid in wants),
        "",
    ]
    with file.open("wb", buffering=0) as bundle:
        bundle.write(_lines(header))
        # --shallow also leaves out the files of `haves` that are no ancestors, as after an amend.
        git.run(
            "pack-objects", "--quiet", "--stdout", "--revs", "--thin", "--shallow",
            "--delta-base-offset", stdin=_revisions(wants, known), into=bundle,
        )  # fmt: skip


def take_bundle(repo: Repository, file: Path, wants: Collection[str], whole: Iterable[str]) -> None:
    """Add a bundle's objects, provided that they are sound and complete the history of `wants`.

    `whole` are commits whose history the repository is known to have. Until all checks have
    passed, the objects lie in a folder of their own.
    """
    objects = repo.common_dir / "objects"
    # `git gc` clears away what a kill leaves under this prefix.
    with tempfile.TemporaryDirectory(prefix="tmp_objdir-ramet-", dir=objects) as folder:
        quarantine = Path(folder)
        (quarantine / "pack").mkdir()
        (quarantine / "info").mkdir()
        (quarantine / "info/alternates").write_text("..\n")
        git = _unreplaced(repo).with_env(GIT_OBJECT_DIRECTORY=folder)
        try:
            _unpack(git, file, quarantine)
            git.run("rev-list", "--objects", "--quiet", "--stdin", stdin=_revisions(wants, whole))
        except GitError as error:
            raise BadBundle(f"The bundle did not pass its checks: {error.message}") from None
        _admit(quarantine, objects)


def _unpack(git: Git, file: Path, quarantine: Path) -> None:
    with file.open("rb") as bundle:
        header = list(takewhile(bytes.strip, bundle))
        if file.stat().st_size < _UNPACKED_BELOW:
            git.run("unpack-objects", "-q", _STRICT, stdin=bundle.read())
        elif any(line.startswith(b"-") for line in header):
            git.run("bundle", "unbundle", file)
            # Before git 2.46, nothing that reads a bundle checks its objects.
            for stored in quarantine.glob("pack/*.pack"):
                git.run("index-pack", "--verify", _STRICT, stored)
        else:
            _index_whole(git, bundle, quarantine)


def _index_whole(git: Git, pack: IO[bytes], quarantine: Path) -> None:
    """A pack that builds on nothing is indexed and checked in one pass."""
    draft = quarantine / "whole.pack"
    with draft.open("wb") as copy:
        shutil.copyfileobj(pack, copy)
        copy.flush()
        os.fsync(copy.fileno())
    name = git.text("index-pack", _STRICT, draft)
    for part in list(quarantine.glob("whole.*")):
        part.rename(quarantine / f"pack/pack-{name}{part.suffix}")


def _admit(quarantine: Path, objects: Path) -> None:
    arrived = [*quarantine.glob("??/*"), *quarantine.glob("pack/*")]
    # Git sees a pack as soon as its index is there.
    for file in sorted(arrived, key=lambda it: it.suffix == ".idx"):
        place = objects / file.relative_to(quarantine)
        if not place.parent.is_dir():
            place.parent.mkdir(exist_ok=True)
            place.parent.chmod(objects.stat().st_mode)  # As `core.sharedRepository` has it.
        if not place.exists():
            os.rename(file, place)


def _unreplaced(repo: Repository) -> Git:
    return repo.git.with_env(GIT_NO_REPLACE_OBJECTS="1")


def _revisions(wants: Iterable[str], haves: Iterable[str]) -> bytes:
    return _lines([*wants, *(f"^{commit}" for commit in haves)])


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()

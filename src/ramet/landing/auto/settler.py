"""The queue's memory of what `auto` has tried for each candidate."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ramet.git.merging import merge_commits
from ramet.landing.auto.settle import Guess, NoAnswer, find_answer, guesses
from ramet.landing.gate import Gate, Verdict
from ramet.landing.model import Outcome
from ramet.landing.strategies import Tip, read_listed_commits
from ramet.landing.trailers import with_trailers
from ramet.project import Project
from ramet.text import count

# Each time that the target moves into conflict with a guess, the guessing starts again.
MOST_STARTS = 3


@dataclass
class Settler:
    """For one candidate."""

    project: Project
    gate: Gate
    guess: Guess | None = None
    """The latest."""
    _guesses: Iterator[Guess] | None = None
    _tip: str = ""
    _starts: int = 0
    _failures: int = 0
    _problem: str = ""
    _log: Path | None = None

    def next_guess(self, tip: str, commit: str, message: str) -> Guess | None:
        """None once it has given up."""
        try:
            if tip != self._tip and self._starts < MOST_STARTS:
                self._tip, self._starts, self._guesses = tip, self._starts + 1, None
                answer = find_answer(self.project, merge_commits(self.project.repo, tip, commit))
                self._guesses = guesses(self.project, answer, self.gate, tip, commit, message)
            guess = next(self._guesses, None) if self._guesses and tip == self._tip else None
        except NoAnswer as error:
            self._problem, self._log, guess = f"No rule settles that: {error}.", error.log, None
        self.guess = guess or self.guess
        return guess

    def is_guess(self, commit: str) -> bool:
        return self.guess is not None and self.guess.commit == commit

    def signed(self, built: Tip) -> Tip:
        """The commit that lands the guess, with trailers even where a strategy wrote its own."""
        assert self.guess
        repo = self.project.repo
        [commit] = read_listed_commits(repo.git, [built.commit])
        message = with_trailers(commit.message, self.guess.files)
        if message == commit.message:
            return built
        amended = repo.commit_tree(built.tree, commit.parents, message, author=commit.authorship)
        return Tip(amended, built.tree)

    def note_failure(self, verdict: Verdict) -> None:
        assert self.guess
        self._failures, self._log = self._failures + 1, verdict.log
        self._problem = (
            f"The rules found {count(self._failures, 'way')} to settle that, but the gate failed: "
            f"{verdict.reason}. See what they tried: {self.guess.diff}"
        )

    def explained(self, conflict: Outcome) -> Outcome:
        """The conflict, with why it stays one."""
        problem = self._problem or "The target moved each time that the rules had settled that."
        return conflict._replace(message=f"{conflict.message} {problem}", log=self._log)

    def credited(self, landed: Outcome) -> Outcome:
        assert self.guess
        return landed._replace(
            message=f"{landed.message} {self.guess.summary}",
            settled=tuple(path for paths in self.guess.files.values() for path in paths),
            resolution=self.guess.diff,
        )

"""What a crash test found, for people and for CI."""

import re
import shlex
import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from reconciler.testing.crash.trials import WRITES_HEADING, TrialResult

_LOG_LINES = 40
_NOT_MADE = "The write was not made in this trial, which so proves nothing."
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass
class Report:
    """What the crash explorer found for one scenario. `str(report)` is the text that `crashtest` prints."""

    scenario: Path
    """The scenario's file."""
    results: list[TrialResult] = field(default_factory=list)
    """One result for each trial that ran, with its `id`, `description`, `outcome` and `differences`."""
    planned: int = 0
    """How many trials the scenario has."""
    chosen: int = 0
    """How many of the planned trials were chosen to run."""
    learned: list[str] = field(default_factory=list)
    """The fields that are ignored because undisturbed runs differed in them."""
    forbidden: list[str] = field(default_factory=list)
    """The writes that got a 403 with no fault."""
    listed: dict[str, str] = field(default_factory=dict)
    """If the trials were only listed: the description of each, by id."""
    kubernetes_version: str | None = None
    """The version of Kubernetes that was asked for, if any."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the trials that are not run, by what left them out: sample, only or shard."""
    unrepeated: list[str] = field(default_factory=list)
    """The writes that have no trials, since only one of the two recordings made them."""

    @property
    def diverged(self) -> list[TrialResult]:
        """The trials that did not do what an undisturbed run does."""
        return self._with("diverged")

    @property
    def passed(self) -> list[TrialResult]:
        """The trials that did what an undisturbed run does."""
        return self._with("passed")

    @property
    def not_reached(self) -> list[TrialResult]:
        """The trials whose fault was never injected, and which therefore prove nothing."""
        return self._with("not reached")

    @property
    def unfinished(self) -> int:
        """How many of the chosen trials have no result yet."""
        return max(self.chosen - len(self.results), 0)

    @property
    def omissions(self) -> list[str]:
        """What the verdict does not cover, in words."""
        parts = []
        if self.unrepeated:
            count = f"{len(self.unrepeated)} write{'s' * (len(self.unrepeated) > 1)}"
            parts.append(
                "\n  ".join([f"No trials for {count} that only one of two recordings made:", *self.unrepeated])
            )
        parts += (f"--{flag} left out {len(ids)} of {self.planned} trials." for flag, ids in self.left_out.items())
        if self.unfinished:
            parts.append(f"This report is partial: the run ended after {len(self.results)} of {self.chosen} trials.")
        return parts

    def __str__(self) -> str:
        parts = [f"DIVERGED {each.id}\n{textwrap.indent(self.explain(each), '  ')}\n" for each in self.diverged]
        parts += (
            "\n  ".join([f"NOT REACHED {each.id}", *(each.differences or [_NOT_MADE])]) for each in self.not_reached
        )
        if self.learned:
            parts.append("\n  ".join(["Ignored, since undisturbed runs differ in them:", *self.learned]))
        if self.forbidden:
            parts.append("\n  ".join(["Forbidden, even with no fault:", *self.forbidden]))
        counts = f"{len(self.passed)} passed, {len(self.diverged)} diverged, {len(self.not_reached)} not reached"
        return "\n".join([*parts, *self.omissions, f"{self.scenario}: {counts}, of {self.planned} trials"])

    def as_json(self) -> dict[str, Any]:
        """Return the report as `crashtest --output json` prints it."""
        return {
            "scenario": str(self.scenario),
            "planned": self.planned,
            "results": [asdict(each) for each in self.results],
            "unfinished": self.unfinished,
            "listed": self.listed,
            "leftOut": self.left_out,
            "unrepeatedWrites": self.unrepeated,
            "ignored": self.learned,
            "forbidden": self.forbidden,
        }

    def junit(self) -> ElementTree.Element:
        """A `testsuite` element. A crash point that was not reached is a skip."""
        counts = {"tests": len(self.results), "failures": len(self.diverged), "skipped": len(self.not_reached)}
        suite = ElementTree.Element(
            "testsuite", {name: str(count) for name, count in counts.items()}, name=str(self.scenario)
        )
        for each in self.results:
            case = ElementTree.SubElement(
                suite, "testcase", classname=str(self.scenario), name=each.id, time=f"{each.seconds:.2f}"
            )
            if each.outcome == "diverged":
                failure = ElementTree.SubElement(case, "failure", message=each.description)
                failure.text = _NOT_XML.sub("", self.explain(each))
            elif each.outcome == "not reached":
                ElementTree.SubElement(case, "skipped", message="the crash point was not reached")
        if self.omissions:
            ElementTree.SubElement(suite, "system-out").text = _NOT_XML.sub("", "\n".join(self.omissions))
        return suite

    def _with(self, outcome: str) -> list[TrialResult]:
        return [each for each in self.results if each.outcome == outcome]

    def explain(self, result: TrialResult) -> str:
        """A trial that diverged: what differs, the end of the log, and how to replay it."""
        log, _, writes = result.log.partition(WRITES_HEADING)
        ending = [*log.splitlines()[-_LOG_LINES:], WRITES_HEADING, *writes.strip().splitlines()[-_LOG_LINES:]]
        version = ["--kubernetes-version", self.kubernetes_version] if self.kubernetes_version else []
        replay = shlex.join(["reconciler", "crashtest", str(self.scenario), "--only", result.id, *version])
        heading, *lines = result.differences
        return "\n".join(
            [
                result.description,
                "\n  ".join([heading[0].upper() + heading[1:], *lines]),
                "\n  ".join(["The controller's log:", *(line[:400] for line in ending)]),
                f"Replay it with:\n  {replay}",
            ]
        )

"""Records every operator and module in PyTorch's OpInfo and ModuleInfo databases, replays each
on fresh values, and compares with eager."""

import argparse
import faulthandler
import gc
import json
import random
import sys
import warnings
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import isolation
import torch
from operator_cases import DTYPES, FORMS, SUBJECTS, Module, cases_of
from operator_comparison import Comparison
from operator_exceptions import EXCEPTIONS

from framejit import _C

SECONDS_PER_SUBJECT = 3600
PATTERNS = " ".join(EXCEPTIONS.values()).split()


def patterns_for(group):
    return [pattern for pattern in PATTERNS if fnmatchcase(group, pattern.rsplit("/", 2)[0])]


def excuses(title):
    return [pattern for pattern in PATTERNS if fnmatchcase(title, pattern)]


def judge(name, options):
    gc.freeze()  # Collections would otherwise walk the databases.
    counts, mismatches, seen = Counter(), [], set()

    def awaits_mismatch(group):
        return not seen.issuperset(patterns_for(group))

    for group, index, case in cases_of(SUBJECTS[name], options, awaits_mismatch):
        if options.verbose:
            print(group, index, flush=True)
        comparison = Comparison(case).run()
        counts += comparison.counts
        for inputs, aspect, detail in comparison.mismatches:
            title = f"{group}/{inputs}/{aspect}"
            seen.update(excuses(title))
            mismatches.append([title, f"in sample {index}: {detail}"])
    return {"counts": counts, "mismatches": mismatches}


def crashed(reason):
    return {"counts": {}, "mismatches": [["crash", reason]]}


def failures_in(name, verdict, options):
    titles = {title for title, _ in verdict["mismatches"]}
    used = {pattern for title in titles for pattern in excuses(title)}
    is_whole = (options.dtypes, options.forms) == (list(DTYPES), FORMS)
    stale = {each for each in PATTERNS if is_whole and fnmatchcase(name, each.split("/")[0])} - used
    return [
        *(f"{title} {detail}" for title, detail in verdict["mismatches"] if not excuses(title)),
        *(f"{pattern} is excepted, but matches eager" for pattern in sorted(stale)),
    ]


def verdicts_of(names, options):
    """Those in the log that passed with the same options are not run again."""
    settings = [options.samples, options.seed, options.references, options.dtypes, options.forms]
    lines = options.log.read_text().splitlines() if options.log.exists() else []
    logged = {row["name"]: row for row in map(json.loads, lines) if row["settings"] == settings}
    verdicts = {
        name: logged[name]
        for name in names
        if name in logged and not failures_in(name, logged[name], options)
    }
    pending = [name for name in names if name not in verdicts]
    results = isolation.verdicts_of(
        pending, lambda name: judge(name, options), crashed, SECONDS_PER_SUBJECT
    )
    for name, verdict in zip(pending, results, strict=True):
        verdicts[name] = verdict
        with options.log.open("a") as log:
            print(json.dumps(verdict | {"name": name, "settings": settings}), file=log)
        for failure in failures_in(name, verdict, options):
            print(f"FAILED {name}: {failure}", flush=True)
    return verdicts


def summarise(verdicts, options):
    counts = sum((Counter(verdict["counts"]) for verdict in verdicts.values()), Counter())
    modules = sum(isinstance(SUBJECTS[name], Module) for name in verdicts)
    print(f"{len(verdicts) - modules} operators and {modules} modules")
    for name, count in counts.most_common():
        print(f"{name}: {count:,}")
    titles = [title for verdict in verdicts.values() for title, _ in verdict["mismatches"]]
    print(f"explained mismatches: {sum(bool(excuses(title)) for title in titles):,}")
    failures = sum(len(failures_in(name, verdict, options)) for name, verdict in verdicts.items())
    print(f"failures: {failures:,}")
    return failures


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="such as add, 'fft.*' or nn.GELU")
    parser.add_argument("--samples", type=int, help="at most so many for each dtype and form")
    parser.add_argument("--slice", type=int, help="only so many of the operators and modules")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples and the slice")
    parser.add_argument("--references", action="store_true", help="longer lists of forward samples")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument(
        "--log", type=Path, default=Path("/dev/null"), help="keeps verdicts, to resume from"
    )
    parser.add_argument("--verbose", action="store_true", help="name each case before it runs")
    options = parser.parse_args()
    for pattern in [*options.names, *(pattern.split("/")[0] for pattern in PATTERNS)]:
        if not any(fnmatchcase(name, pattern) for name in SUBJECTS):
            parser.error(f"no operator or module is named {pattern}")
    return options


def main():
    options = parse_options()
    names = [name for name in SUBJECTS if any(fnmatchcase(name, each) for each in options.names)]
    if options.slice:
        names = random.Random(options.seed).sample(names, min(options.slice, len(names)))
    faulthandler.enable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    _C.set_test_mode(strict=True)
    return summarise(verdicts_of(names, options), options) > 0


if __name__ == "__main__":
    sys.exit(main())

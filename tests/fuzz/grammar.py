"""Expands templates, in which `$name` stands for a random production of that name."""

import contextlib
import re

SLOT = re.compile(r"\$(\w+)")


def productions(text):
    """One for each line. `3| text` is three times as likely as the others."""
    return weighted(text.strip().splitlines())


def paragraphs(text):
    return weighted(text.strip().split("\n\n"))


def weighted(templates):
    found = (re.fullmatch(r"(?:(\d+)\| )?(.*)", each, re.DOTALL) for each in templates)
    return [match[2] for match in found for _ in range(int(match[1] or 1))]


class Grammar:
    """A slot is filled by the method of its name or, if there is none, from `rules`. Past a depth,
    a rule `name` gives way to `plain_name`."""

    DEEPEST = 2

    def __init__(self, random, rules):
        self.random = random
        self.rules = dict(rules)
        self.depth = 0
        self.names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def expand(self, *templates):
        return SLOT.sub(lambda slot: self.fill(slot[1]), self.random.choice(templates))

    def fill(self, name):
        if name not in self.rules:
            return getattr(self, name)()
        if f"plain_{name}" not in self.rules:
            return self.expand(*self.rules[name])
        if self.depth >= self.DEEPEST or self.chance(0.35):
            return self.fill(f"plain_{name}")
        with self.setting(depth=self.depth + 1):
            return self.expand(*self.rules[name])

    def new_name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def offer(self, name, production, weight):
        """Adds to a rule until the current scope ends."""
        self.rules = {**self.rules, name: self.rules[name] + [production] * weight}

    @contextlib.contextmanager
    def setting(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        yield
        vars(self).update(before)

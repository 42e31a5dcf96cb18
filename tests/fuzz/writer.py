"""Writes the program of a seed: its settings, a function, and the calls of that function."""

import random
import textwrap

from productions import RULES
from tensor_code import DTYPES, FLOAT, INT, Tensor, TensorCode, listed

# Kernels take most of the time to compile, so programs that are mostly Python go without.
TARGETS = ["dispatcher"] * 9 + ["cpu"] * 9 + ["simulator"] * 2
SIZES = [2, 3, 4, 5] * 6 + [0, 1, 1, 8, 17, 35]
LARGE_SIZES = [16, 33, 48, 65]
SHAPES = [("n", "m"), ("n", "m"), ("m",), ("m", "n"), ("n", "3"), ("m", "3"), ("n", "1"), ("n",)]
LAYOUTS = ["dense"] * 9 + ["reversed"] * 3 + ["gaps", "gaps", "offset", "expanded", "unbounded"]
PROLOGUE = """\
n, m = x.shape[:2]
a, b, c, f, t, p, d = 1, k, 2, 0.5, 'q', [2, k], {'p': 3}"""


def indented(text):
    return textwrap.indent(text, "    ")


class Writer(TensorCode):
    def __init__(self, seed):
        chooser = random.Random(seed)
        self.target = chooser.choice(TARGETS)
        super().__init__(chooser, RULES, [], checks_indices=self.target != "simulator")
        self.trains = self.chance(0.2)
        self.tensor_share = self.pick(*(0.1, 0.3, 0.6) if self.target == "dispatcher" else (0.7, 1))
        self.arguments = [
            Tensor("i", self.pick(*SHAPES), INT),
            Tensor("y", self.pick(*SHAPES), FLOAT),
            Tensor("x", self.pick(("n", "m"), ("n", "m"), ("n", "m", "3")), FLOAT),
        ]
        self.variables = [Tensor("s.buffer", ("3",), FLOAT), *self.arguments]
        if self.trains:
            self.variables.insert(1, Tensor("s.layer.weight", ("3", "3"), FLOAT))
        self.nesting = 0
        self.assigned = set()  # by the function that is being written
        self.exits = ["return $anything", "raise $error($int)"]

    def program(self):
        body = self.statements(self.pick(2, 3, 3, 4, 5, 6, 9))
        results = [self.some_tensor(), *(x.text for x in self.variables[-self.pick(1, 1, 2) :])]
        lines = [
            "global level",
            PROLOGUE,
            body,
            f"return {', '.join(results)}, a, b, c, f, t, p, d",
        ]
        settings = {"target": self.target}
        if self.chance(0.3):
            settings["dynamic"] = self.chance(0.8)
        if self.target == "dispatcher" and self.chance(0.1):
            settings |= self.pick({"split": True}, {"jump_after": self.random.randint(8, 60)})
        return "\n".join(
            [
                f"settings = dict({', '.join(f'{k}={v!r}' for k, v in settings.items())})",
                "def program(i, y, x, k, s):",
                *map(indented, lines),
                "def calls(run):",
                *map(indented, self.calls()),
            ]
        )

    def calls(self):
        """Each set of arguments is used until it has been replayed, with new values each time."""
        yield f"s = State(trains={self.trains})"
        lengths = LARGE_SIZES if self.target == "cpu" and self.chance(0.03) else SIZES
        sizes = {"n": self.pick(*lengths), "m": self.pick(*lengths)}
        forms = [self.form(x) for x in self.arguments]
        k, under = self.pick(1, 2, 3), ""
        y = self.view_of_x(self.arguments[1].shape) if self.chance(0.1) else None
        for turn in range(self.pick(1, 2, 2, 3)):
            for _ in range(self.pick(1, 2) if turn else 0):
                match self.random.randrange(9):
                    case 0 | 1 | 2:
                        sizes[self.pick("n", "m")] = self.pick(*lengths)
                    case 3:
                        position = self.random.randrange(3)
                        forms[position] = self.form(self.arguments[position])
                    case 4:
                        k = self.fill("odd_number")
                    case 5:
                        y = None if y else self.view_of_x(self.arguments[1].shape)
                    case 6:
                        under = f", under=torch.{self.pick('no_grad', 'inference_mode')}"
                    case _:
                        yield self.fill("change")
            forces = self.chance(0.4)
            repeats = self.pick(2, 2, 3, 4 if turn else 3) + forces
            for repeat in range(repeats):
                i, own_y, x = (self.data(*each, sizes) for each in zip(self.arguments, forms))
                forced = f", exits={self.random.randrange(99)}" * (forces and repeat == repeats - 1)
                yield f"x = {x}{'.requires_grad_()' * self.trains}"
                yield f"run({i}, {y or own_y}, x, {k}, s{forced}{under})"

    def form(self, x):
        kind = x.kind if self.trains or self.chance(0.95) else self.pick(*DTYPES)
        dtype, layout = self.pick(*DTYPES[kind]), self.pick(*LAYOUTS)
        # CUDA casts NaN and infinities to other integers than the CPU, where eager runs.
        return dtype, "dense" if (self.target, layout) == ("simulator", "unbounded") else layout

    def data(self, x, form, sizes):
        shape, seed = listed(sizes.get(size, size) for size in x.shape), self.random.randrange(99)
        layout = "" if form[1] == "dense" else f", {form[1]!r}"
        return f"data({shape}, {form[0]!r}, {seed}{layout})"

    def view_of_x(self, shape):
        matrix = "x" if len(self.arguments[2].shape) == 2 else "x[..., 0]"
        views = {
            ("n", "m"): "",
            ("m", "n"): ".t()",
            ("m",): "[-1:].flatten()",
            ("n", "1"): "[:, :1]",
        }
        return matrix + views[shape] if shape in views else None

    def statements(self, count):
        return "\n".join(self.statement() for _ in range(count))

    def statement(self):
        if self.chance(self.tensor_share * 0.85):
            return self.tensor_statement()
        if self.nesting < 2 and self.chance(0.5 - 0.2 * self.nesting):
            return self.definition() if self.chance(0.2) else self.compound()
        return self.fill("simple")

    def tensor_statement(self):
        if self.trains and self.chance(0.15):
            return self.expand(
                "s.kept.append(gradient($new_tensor, $some_tensor))",
                "($some_tensor.sum() + s.layer.bias[0]).backward(retain_graph=True)",
                "with torch.no_grad():\n    $write",
                "watch($some_tensor)",
                "s.kept.append(curvature($new_tensor, $some_tensor))",
            )
        if self.chance(0.08 if self.trains else 0.25):
            return self.write()
        if self.chance(0.4 if self.nesting else 0.05):
            x = self.random.choice([x for x in self.variables if x.text.isidentifier()])
            self.assigned.add(x.text)
            if x.kind < INT or self.chance(0.3):
                return f"{x.text} = {self.shaped(x.shape, x.kind).text}"
            other = self.operand(x, x.kind).text
            return self.pick(f"{x.text} = {x.text} - {other}", f"{x.text} += {other}")
        value, name = self.tensor(), self.new_name("v")
        self.variables = [*self.variables, value._replace(text=name)]
        return f"{name} = {value.text}"

    def compound(self):
        lines = []
        for line in self.pick(*self.rules["compound"]).splitlines():
            margin = line[: len(line) - len(line.lstrip())]
            lines.append(textwrap.indent(self.expand(line.lstrip()), margin))
        return "\n".join(lines)

    def scope(self, **values):
        kept = {"variables": self.variables, "rules": self.rules, "nesting": self.nesting + 1}
        return self.setting(**kept, **values)

    def block(self):
        with self.scope():
            return self.statements(self.pick(1, 1, 2))

    def loop_block(self):
        with self.setting(exits=[*self.exits, "break", "break", "continue", "continue"]):
            return self.block()

    def leave(self):
        return self.expand(*self.exits)

    def definition(self):
        """A closure or a generator, which is used at once and may be used again."""
        name, is_generator = self.new_name("g"), self.chance(0.4)
        with self.scope(assigned=set(), exits=["return $int", "raise $error($int)"]):
            if is_generator:
                self.offer("simple", "yield $int", 25)
                self.offer("simple", "yield from $plain_iterable", 5)
            else:
                self.rules = {**self.rules, "simple": RULES["simple"]}
            body = self.statements(self.pick(1, 2, 3))
            last = self.expand("yield $int" if is_generator else "return $int")
            assigned = self.assigned
        shared = sorted(assigned & {*"abftpd", *(x.text for x in self.variables)})
        copied = [each for each in shared if self.chance(0.3)]
        parameters = ", ".join(["c", *(f"{each}={each}" for each in copied)])
        lines = [f"nonlocal {each}" for each in shared if each not in copied]
        call = f"{name}($plain_int)"
        use = self.expand(f"s.kept.append({'list' * is_generator}({call}))")
        self.offer("iterable" if is_generator else "int", call, 8)
        inside = indented("\n".join(["global level", *lines, body, last]))
        return f"def {name}({parameters}):\n{inside}\n{use}"

    def target_among(self, *names):
        name = self.pick(*names)
        self.assigned.add(name)
        return name

    def int_name(self):
        return self.target_among("a", "b", "c")

    def float_name(self):
        return self.target_among("f")

    def str_name(self):
        return self.target_among("t")

    def list_name(self):
        return self.target_among("p")

    def dict_name(self):
        return self.target_among("d")

    def fuel(self):
        return f"fuel{self.nesting}"


def write_program(seed):
    return Writer(seed).program()

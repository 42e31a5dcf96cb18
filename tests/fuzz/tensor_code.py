"""Writes random tensor expressions whose shapes fit, whatever the sizes `n` and `m` are."""

from typing import NamedTuple

from grammar import Grammar

BOOL, INT, FLOAT = range(3)
DTYPES = {
    BOOL: ["bool"],
    INT: ["int64", "int64", "int32", "int32", "int16", "int8", "uint8"],
    FLOAT: ["float32"] * 5 + ["float64", "float64", "bfloat16", "float16"],
}


class Tensor(NamedTuple):
    text: str
    shape: tuple[str, ...]  # each size is a Python expression
    kind: int

    def then(self, suffix, shape=None, kind=None):
        return self.inside("{}" + suffix, shape, kind)

    def inside(self, template, shape=None, kind=None):
        shape = self.shape if shape is None else tuple(shape)
        return Tensor(template.replace("{}", self.text), shape, self.kind if kind is None else kind)

    def with_sizes(self, dim, *sizes):
        return (*self.shape[:dim], *sizes, *self.shape[dim + 1 :])


def listed(items):
    return f"[{', '.join(map(str, items))}]"


def subscript(dim, index):
    return f"[{':, ' * dim}{index}]"


class TensorCode(Grammar):
    def __init__(self, random, rules, variables, checks_indices):
        super().__init__(random, rules)
        self.variables = variables
        self.checks_indices = checks_indices  # On a GPU, a bad index is no exception.

    def variable(self):
        return self.random.choice(self.variables[-3:] if self.chance(0.55) else self.variables)

    def dtype(self, kind):
        return f"torch.{self.random.choice(DTYPES[kind])}"

    def dim_of(self, x):
        return self.random.randrange(len(x.shape))

    def converted(self, x, kind):
        if x.kind == kind:
            return x
        if kind == BOOL:
            return x.inside(self.expand("({} > $small)", "({} != 0)", "{}.bool()"), kind=BOOL)
        if (x.kind, kind) == (FLOAT, INT):
            return x.then(self.pick(".long()", ".int()"), kind=INT)
        return x.then(f".to({self.dtype(kind)})", kind=kind)

    def numeric(self, x):
        return self.converted(x, self.pick(INT, FLOAT)) if x.kind == BOOL else x

    def broadcasting_to(self, shape):
        """Some variable, without the dimensions that `shape` lacks."""
        x = max((self.variable(), self.variable()), key=lambda x: set(x.shape) <= set(shape))
        places = []
        for dim in reversed(range(len(x.shape))):
            free = [i for i, size in enumerate(shape) if size == x.shape[dim] and i not in places]
            if free:
                places.insert(0, self.random.choice(free))
            elif self.chance(0.6):
                x = x.then(f".select({dim}, {self.pick(0, -1)})", x.with_sizes(dim))
            else:
                x = x.then(f".sum({dim})", x.with_sizes(dim), max(x.kind, INT))
        if places != sorted(places):
            x = x.then(f".permute({listed(places.index(i) for i in sorted(places))})")
        kept = range(min(places, default=len(shape)), len(shape))
        if len(kept) > len(places):
            x = x.then(listed(":" if i in places else "None" for i in kept))
        return x.then("", [shape[i] if i in places else "1" for i in kept])

    def shaped(self, shape, kind):
        x = self.converted(self.broadcasting_to(shape), kind)
        if x.shape != shape:
            x = x.then(f".expand({listed(shape)})" + self.pick("", ".clone()"), shape)
        return x

    def operand(self, x, highest_kind=FLOAT):
        other = self.broadcasting_to(x.shape)
        return self.converted(other, max(INT, min(other.kind, highest_kind)))

    def index(self, size, shape):
        index = self.shaped(shape, INT).then(".long()")
        is_wild = self.checks_indices and self.chance(0.06)
        return index.text if is_wild else f"({index.text} % {size})"

    def tensor(self, steps=None):
        x = self.variable()
        for _ in range(steps or self.pick(1, 1, 2, 2, 3)):
            makers = [self.pointwise] * 3 + [self.binary] * 4 + [self.factory]
            if x.shape:
                makers += [self.view] * 4 + [self.reduction, self.movement] * 2
                makers += [self.indexing, self.product]
            x = self.random.choice(makers)(x)
        return x

    def pointwise(self, x):
        if self.chance(0.2):
            return self.converted(x, self.pick(BOOL, INT, FLOAT))
        if x.kind == BOOL:
            return x.inside(self.pick("(~{})", "{}.logical_not()", "{}.clone()"))
        if self.chance(0.15):
            floating = "({} * $float)", "({} / 2)", "($float - {})", "squash({})"
            return x.inside(self.expand(*floating), kind=FLOAT)
        own = self.rules["on_floats" if x.kind == FLOAT else "on_integers"]
        return x.inside(self.expand(*self.rules["on_numbers"], *own))

    def binary(self, x):
        if x.kind == BOOL and self.chance(0.6):
            mask = self.converted(self.broadcasting_to(x.shape), BOOL)
            return x.inside(f"({{}} {self.pick(*'&|^+*')} {mask.text})")
        x = self.numeric(x)
        y = self.operand(x)
        if self.chance(0.12):
            return x.inside(self.expand(f"({{}} $compare {y.text})"), kind=BOOL)
        if self.chance(0.2):
            mask = self.converted(self.broadcasting_to(x.shape), BOOL).text
            if self.chance(0.4):
                return x.then(self.expand(f".masked_fill({mask}, $int)"))
            template = f"torch.where({mask}, {{}}, {y.text})"
        else:
            template = self.fill("of_two").replace("{y}", y.text)
        return x.inside(template, kind=max(x.kind, y.kind))

    def factory(self, x):
        sizes = listed(x.shape)
        choices = [
            x.inside(self.expand("torch.zeros_like({})", "torch.full_like({}, $int)")),
            x.then(f".new_ones({sizes})"),
            x.inside(self.expand(f"torch.full({sizes}, $float)"), kind=FLOAT),
            x.inside(f"torch.randint(-3, 4, {sizes})", kind=INT),
            x.inside("F.dropout({}.float(), 0.5, s.flag)", kind=FLOAT),
            Tensor(self.expand("torch.tensor([$int, 1, $small])"), ("3",), INT),
            *(Tensor(f"torch.arange({size})", (size,), INT) for size in x.shape[:2]),
        ]
        return self.random.choice(choices)

    def view(self, x):
        if not x.shape:
            return x.inside(self.pick("{}", "{}.view([])", "{}[...]"))
        dim, other, rank = self.dim_of(x), self.dim_of(x), len(x.shape)
        size, swapped = x.shape[dim], list(x.shape)
        swapped[dim], swapped[other] = swapped[other], swapped[dim]
        count, half = f"({' * '.join(x.shape)})", f"(({size} + 1) // 2)"
        choices = [
            x.then(f".transpose({dim}, {other})", swapped),
            x.then(f".permute({listed(reversed(range(rank)))})", x.shape[::-1]),
            x.then(subscript(dim, self.pick(0, -1, 1, f"k % {size}")), x.with_sizes(dim)),
            x.then(subscript(dim, "1:"), x.with_sizes(dim, f"max({size} - 1, 0)")),
            x.then(subscript(dim, ":-1"), x.with_sizes(dim, f"max({size} - 1, 0)")),
            x.then(subscript(dim, ":2"), x.with_sizes(dim, f"min({size}, 2)")),
            x.then(subscript(dim, ":k"), x.with_sizes(dim, f"len(range({size})[:k])")),
            x.then(subscript(dim, "::2"), x.with_sizes(dim, half)),
            x.then(f".chunk(2, {dim})[0]", x.with_sizes(dim, half)),
            x.then(f".narrow({dim}, -1, 1)", x.with_sizes(dim, "1")),
            x.then(f".unbind({dim})[-1]", x.with_sizes(dim)),
            x.then(self.pick(".flatten()", ".reshape(-1)"), [count]),
            x.then(f".reshape({listed(swapped)})", swapped),
            x.then(self.pick(".detach()", ".contiguous()", "[...]", ".data")),
            x.then(f".movedim({dim}, 0)", [size, *x.with_sizes(dim)]),
            x.then(f".split([1, {size} - 1], {dim})[1]", x.with_sizes(dim, f"({size} - 1)")),
            x.then(f".unsqueeze({dim}).squeeze({dim})"),
            x.then(f".clone().transpose_({dim}, {other})", swapped),
        ]
        if rank < 3:
            choices += [
                x.then(f".unsqueeze({dim})", x.with_sizes(dim, "1", size)),
                x.then(f".expand({listed(['2', *x.shape])})", ["2", *x.shape]),
                x.then(f".unfold({dim}, 2, 1)", [*x.with_sizes(dim, f"({size} - 1)"), "2"]),
            ]
        if rank == 2:
            choices.append(x.then(".diagonal()", [f"min({x.shape[0]}, {x.shape[1]})"]))
        return self.random.choice(choices)

    def reduction(self, x):
        dim, keeps = self.dim_of(x), self.chance(0.4)
        shape = x.with_sizes(dim, *["1"] * keeps)
        along = f"({dim}, keepdim=True)" if keeps else f"({dim})"
        number = self.numeric(x)
        choices = [
            *[x.then(f".sum{along}", shape, max(x.kind, INT))] * 3,
            x.then(".sum()", [], max(x.kind, INT)),
            number.then(".sum((0, -1))" if len(x.shape) > 1 else ".sum(0)", x.shape[1:-1]),
            x.then(self.pick(".max()", ".min()"), []),
            x.then(self.pick(".amax", ".amin") + along, shape),
            number.then(f".max{along}.values", shape),
            number.then(self.pick(f".argmax{along}", f".min{along}[1]"), shape, INT),
            self.converted(x, BOOL).then(self.pick(".any", ".all") + along, shape),
            number.then(f".sign().prod{along}", shape),
            number.then(self.pick(f".cumsum({dim})", f".sort(dim={dim}, stable=True)[0]")),
            x.inside(self.pick(f"is_likely({{}}, {dim})", "stands_out({})"), kind=BOOL),
            x.inside(f"total_by_mean({{}}, {dim})", x.with_sizes(dim), FLOAT),
        ]
        return self.random.choice(choices)

    def movement(self, x):
        dim, last = self.dim_of(x), len(x.shape) - 1
        size = x.shape[dim]
        if self.chance(0.4):
            added = self.pick(size, size, "1", "m")
            y = self.shaped(x.with_sizes(dim, added), self.pick(x.kind, x.kind, INT))
            call, sizes = "cat", [f"({size} + {added})"]
            if added == size and last < 2 and self.chance(0.5):
                call, sizes = "stack", ["2", size]
            joined = f"torch.{call}([{{}}, {y.text}], {dim})"
            return x.inside(joined, x.with_sizes(dim, *sizes), max(x.kind, y.kind))
        twice = x.with_sizes(dim, f"(2 * {size})")
        choices = [
            x.then(f".flip({dim})"),
            x.then(self.expand(f".roll($int, {dim})")),
            x.then(f".repeat({listed(1 + (i == dim) for i in range(last + 1))})", twice),
            x.then(f".repeat_interleave(2, {dim})", twice),
            x.inside("F.pad({}, (1, 2), value=1)", x.with_sizes(last, f"({x.shape[last]} + 3)")),
            x.then(self.expand(".triu($small)", ".tril()") if last else ".clone()"),
        ]
        return self.random.choice(choices)

    def indexing(self, x):
        dim, count = self.dim_of(x), self.pick("n", "m", "3")
        size, picked = x.shape[dim], x.with_sizes(dim, count)
        match self.random.randrange(6):
            case 0:
                return x.then(subscript(dim, self.index(size, (count,))), picked)
            case 1:
                return x.then(f".index_select({dim}, {self.index(size, (count,))})", picked)
            case 2:
                return x.then(f".gather({dim}, {self.index(size, picked)})", picked)
            case 3:
                mask = self.shaped(x.shape, BOOL).text
                return x.then(f"[{mask}].sum()", [], max(x.kind, INT))
        x = x.then(self.pick(".float()", ".double()") if x.kind == FLOAT else ".long()")
        source = self.shaped(picked, x.kind).text + x.text[x.text.rindex(".") :]
        if self.chance(0.5):
            call = f".index_add({dim}, {self.index(size, (count,))}, {source})"
        else:
            call = f".scatter_add({dim}, {self.index(size, picked)}, {source})"
        return x.then(call, kind=max(x.kind, INT))

    def product(self, x):
        *batch, inner = x.shape
        if inner == "3" and self.chance(0.7):
            return x.inside("s.layer({}.float())", kind=FLOAT)
        if 0 < len(batch) < 3 and self.chance(0.2):
            return x.inside(self.expand(*self.rules["on_images"]), kind=FLOAT)
        cast = self.pick(*[".float()"] * 5, ".double()", ".bfloat16()")
        outer = self.pick("n", "m", "3", "3")
        x = x.then(cast, kind=FLOAT)

        def factor(*shape):
            return self.shaped(shape, FLOAT).text + cast

        match self.random.randrange(4):
            case 0:
                return x.inside(f"({{}} @ {factor(inner)})", batch)
            case 1:
                bias = factor(outer) if self.chance(0.6) else None
                return x.inside(f"F.linear({{}}, {factor(outer, inner)}, {bias})", [*batch, outer])
        right = factor(*batch[:-1] * self.chance(0.5), inner, outer)
        return x.inside(f"({{}} @ {right})", [*batch, outer])

    def write(self):
        x = self.variable()
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            x = self.view(x)
        mask = self.shaped(x.shape, BOOL).text
        if x.kind == BOOL:
            return x.inside(self.pick("{}.logical_not_()", f"{{}}.logical_xor_({mask})")).text
        templates = self.rules["write_to"]
        if x.shape and self.chance(0.1):
            dim = self.dim_of(x)
            ends = [f"{{}}{subscript(dim, part)}" for part in self.random.sample(["1:", ":-1"], 2)]
            templates = [
                f"{ends[0]} {sign} {ends[1]}{self.pick('', ' * 1')}" for sign in ("=", "+=")
            ]
            templates += [f"{{}}.copy_({{}}.{move}{dim}))" for move in ("flip(", "roll(1, ")]
        elif x.shape and self.chance(0.15):
            dim = self.dim_of(x)
            index = self.index(x.shape[dim], ("3",))
            source = self.shaped(x.with_sizes(dim, "3"), x.kind).text + ".to({}.dtype)"
            templates = [
                f"{{}}{subscript(dim, index)} = $small",
                f"{{}}.index_add_({dim}, {index}, {source})",
            ]
        template = self.expand(*templates).replace("{mask}", mask)
        return x.inside(template.replace("{y}", self.operand(x, x.kind).text)).text

    # The slots through which Python code reaches tensors.
    def some_tensor(self):
        return self.variable().text

    def new_tensor(self):
        return self.tensor(1).text

    def some_size(self):
        x = self.variable()
        sizes = [f".size({dim})" for dim in range(len(x.shape))]
        return x.text + self.pick(".numel()", ".dim()", *sizes)

"""The templates of random programs.

In every program `a`, `b` and `c` are ints, `f` a float, `t` a string, `p` a list of ints and `d` a
dict of them. Floats are multiples of a small power of two, and no loop can feed itself.
"""

from grammar import paragraphs, productions

EXPRESSIONS = {
    "small": "-2\n-1\n0\n1\n2\n3",
    "compare": "<\n<=\n==\n!=\n>\n>=",
    "key": "'p'\n'q'\n'r'\n2| t\ns.name",
    "error": "Refusal\nKeyError\nValueError\nLookupError\nStopIteration\nZeroDivisionError",
    "caught": "5| Exception\n$error\n(Refusal, LookupError)\n(RuntimeError, IndexError)",
    "object": "2| s.counter\ns.spare",
    "plain_int": "3| $small\n2| a\n2| b\nc\n2| k\nn\nm\ns.count\ns.bonus\nlevel\n$object.value",
    "int": """
3| ($int + $int)
2| ($int - $int)
($int * $small)
($int // 2)
($int % 3)
($int // ($int or 1))
(6 % $int)
($int & $int)
(-$int)
abs($int)
min($int, $int)
max($list, default=$int)
2| ($int if $bool else $int)
($int or $int)
($int and $int)
int($bool)
int($float)
round($float)
math.floor($float)
divmod($int, 3)[1]
2| len($list)
len($dict)
len($str)
len(s.queue)
sum($iterable)
next(iter($iterable), 1)
$list[$small]
$list[-1]
$list.count($int)
$dict[$key]
2| $dict.get($key, $int)
$dict.setdefault($key, $int)
$dict.pop($key, 0)
$object.bump($int)
$object.double
$object[$int]
($object + $int)
($int + $object)
getattr($object, 'extra', $int)
Counter($int).bump()
s.pair.left
Pair($int, right=$int).right
check($int)
descend($int % 4)
meddle(s)
weigh($int, sign=-1)
weigh(1, *$list, **$dict)
functools.partial(weigh, $int)($int)
functools.reduce(weigh, $iterable, 0)
(lambda a, c=$int: a - c + b)($int)
2| $some_size
int($some_tensor.sum().item())
int($new_tensor.count_nonzero())
len($some_tensor.nonzero())
2| next(s.stream, 0)
s.stream.send($int)
s.callback($int)
sum($some_tensor.stride()[:2])
$some_tensor.storage_offset()
len({$int, $int} | s.marks)
""",
    "plain_float": "0.5\n-1.5\n2.0\n2| f\n2| s.scale",
    "float": """
($float + $float)
($float - $int)
($int / 2)
float($int)
max($float, $float)
($float if $bool else $float)
($some_tensor.sum().item() + 0.0)
""",
    "odd_number": "-1\n0\n1\n2\n3\n4\nTrue\n2.0\n130\n-300\n2**33",
    "plain_bool": "2| s.flag\n(k > 1)\n(a < b)\n(n > m)\n(n == 3)",
    "bool": """
5| ($int $compare $int)
($int < $int <= $int)
($float $compare $float)
(not $bool)
($bool and $bool)
($bool or $bool)
($int in $list)
($int in s.marks)
($key in $dict)
($str == $key)
($list == $list)
(p is s.items)
(s.pair == Pair($int))
bool($object)
bool($list)
isinstance($object, Countdown)
hasattr($object, 'extra')
any(a > $int for a in $iterable)
all($iterable)
2| bool($some_tensor.sum() > $small)
bool(($new_tensor > 0).any())
$some_tensor.is_contiguous()
($some_tensor is $some_tensor)
($some_tensor.dtype == torch.float32)
$some_tensor.requires_grad
($some_tensor.data_ptr() == $some_tensor.data_ptr())
torch.equal($some_tensor, $some_tensor)
torch.is_grad_enabled()
(sys.exception() is None)
""",
    "plain_str": "$key",
    "str": "($str + $str)[-2:]\nf'{$int}'\nf'{$int:+d}{t}'[:3]\n$str.upper()\nstr($bool)[0]",
    "plain_list": "3| p\n3| s.items\ns.others",
    "list": """
2| [$int, $int]
[*$list, $int][-4:]
($list + $list)[:4]
$list[$small:]
$list[::-1]
$list.copy()
2| list($iterable)[:4]
sorted($iterable, key=lambda a: $int)[:4]
2| [$int for a in $iterable][:4]
[a for a in $iterable if $bool][:4]
($list if $bool else $list)
$some_tensor.flatten()[:3].long().clamp(-9, 9).tolist()
""",
    "plain_dict": "d\ns.table",
    "dict": "{$key: $int, 'q': $int}\n{**$dict, $key: $int}\n($dict | $dict)\ndict($dict)",
    "plain_iterable": "range(2)\nrange(3)\n2| range($int % 4)\n($int, $int)\n$plain_list[:3]",
    "iterable": """
2| itertools.islice($list, 4)
(b for _, b in zip(range(4), $list))
reversed($list[:3])
$dict.values()
sorted(s.marks)
tuple(s.queue)
iter($object)
map(lambda a: $int, $iterable)
filter(lambda a: $bool, $iterable)
($int for a in $iterable)
(a + b for a, b in enumerate($iterable))
itertools.chain($plain_iterable, $plain_iterable)
""",
    "anything": "$int\n$float\n$str\n$list\n$dict\n$object\n3| $some_tensor\n($some_tensor, $list)",
    # `{}` is a tensor, and `{y}` and `{mask}` broadcast to it.
    "on_numbers": """
2| ({} + $int)
2| ({} * $int)
($int - {})
(-{})
{}.abs()
{}.relu()
{}.sign()
{}.clamp(-2, 3)
{}.clamp(min=$int)
{}.square().clamp(max=9)
({} % 3)
({} // 2)
{}.clone()
({} * 1)
({} + k)
({} * k)
({} + torch.tensor(k))
s.activation({})
({} ** 2).clamp(max=9)
torch.where({} > $int, {}, $int)
{}.div(-2, rounding_mode='trunc')
{}.fmod(3)
{}.to({}.dtype)
torch.empty_like({}).copy_({})
{}.clone(memory_format=torch.contiguous_format)
{}.clone().add_($int)
""",
    "on_floats": """
{}.floor()
{}.round()
{}.float()
{}.double()
{}.bfloat16()
{}.half()
F.leaky_relu({}, 0.5)
F.hardtanh({})
{}.frac()
{}.nan_to_num()
{}.type_as(x)
F.threshold({}, 1, $small)
Twice.apply({})
""",
    "on_integers": """
({} & 5)
(~{})
({} << 1)
({} >> 1)
({} // $int)
({} * 77)
{}.to(torch.int8)
{}.to(torch.uint8)
{}.long()
""",
    "on_images": """
F.max_pool2d({}.float()[None], 3, 1, 1)[0]
F.avg_pool2d({}.float()[None], 3, 1, 1, divisor_override=2)[0]
F.conv2d({}.float().unsqueeze(-3), s.layer.weight[None, None], padding=1).squeeze(-3)
""",
    "of_two": """
4| ({} + {y})
2| ({y} - {})
4| ({} * {y})
torch.maximum({}, {y})
torch.minimum({y}, {})
torch.add({}, {y}, alpha=2)
({} % ({y}.detach().abs() + 1))
torch.addcmul({}, {y}, {y})
{}.clamp(max={y})
({} // ({y}.detach() * 2 + 1))
""",
    "write_to": """
3| {}.add_({y})
{}.sub_({y}, alpha=2)
{}.mul_({y}).clamp_(-9, 9)
2| {}.copy_({y})
2| {}[...] = {y}
{}[...] += $int
{}[{mask}] = $small
{}.masked_fill_({mask}, $int)
{}.mul_($small)
{}.fill_($int)
{}.zero_()
{}.neg_()
{}.relu_()
{}.clamp_(-2, 2)
torch.add({}, {y}, out={})
torch.mul({y}, $int, out={})
{}.addcmul_({y}, {y}).clamp_(-9, 9)
{}.data.add_({y})
{}.detach().copy_({y})
{}.random_(0, 3)
{}.fill_({y}.sum())
{}.add_({})
{}.copy_({} > 0)
torch._foreach_add_([{}, $some_tensor], $int)
torch._foreach_mul_([{}, s.buffer], -1)
""",
}

SIMPLE_STATEMENTS = """
5| $int_name = $int % 7 - 2
2| $int_name += $small
$int_name, $int_name = $int, $int
$int_name, *$list_name = $list
$float_name = $float % 4
$str_name = $str
2| $list_name = $list
$list_name += [$int]
$dict_name = $dict
2| s.count = $int % 5
s.count += 1
s.flag = $bool
s.scale = $float % 2
s.name = $str
s.items = $list
s.items, s.others = s.others, s.items
s.counter, s.spare = s.spare, s.counter
s.bonus = $int % 3
s.pair.left = $int % 4
$object.value = $int % 5
$object.double = $int % 8
$object.extra = $int % 3
level = $int % 4
3| $plain_list.append($int % 5)
$plain_list.extend($list[:2])
$plain_list.insert($small, $int % 5)
$plain_list.pop()
$plain_list.reverse()
$plain_list.sort()
$plain_list[$small] = $int % 5
$plain_list[0] += 1
$plain_list[1:] = $list[:3]
del $plain_list[:1]
3| $plain_dict[$key] = $int % 5
$plain_dict.update($dict)
del $plain_dict[$key]
s.marks.add($int % 4)
s.marks.discard($int)
s.queue.append($int % 5)
s.queue.appendleft($int % 5)
3| s.kept.append($anything)
print($int, $str)
assert $bool or $bool, $int
s.callback = lambda step: a + step
s.stream = ticker(s)
s.stream.throw($error())
s.buffer = s.buffer.flip(0) - $int % 2
s.buffer.data = s.buffer.data.roll(1)
s.table.clear()
s.kept.append($plain_dict.popitem())
s.queue.rotate($small)
vars(s).update(count=$int % 3)
vars(s).pop('bonus', 0)
State.bonus = $int % 3
$object.step = $int % 3
"""

# `$block`, `$loop_block` and `$leave` stand on lines of their own.
COMPOUND_STATEMENTS = """
3| if $bool:
    $block

4| if $bool:
    $block
else:
    $block

2| if $bool:
    $leave

5| for $int_name in $iterable:
    $loop_block

for $int_name in $iterable:
    $loop_block
else:
    $block

for $str_name, $int_name in $dict.items():
    $loop_block

2| $fuel = [0] * 3
while $fuel and $bool:
    $fuel.pop()
    $loop_block

4| try:
    $block
except $caught as error:
    s.kept.append(type(error).__name__)
    $block

try:
    $block
except $caught:
    $leave
else:
    $block

2| try:
    $block
finally:
    $block

with $object as $int_name:
    $block

with flipped(s):
    $block

try:
    $block
    check($int)
except Exception as error:
    $block
    if $bool:
        raise $error($int) from error

2| for $int_name in range($int % 6):
    $loop_block

with torch.autocast('cpu', enabled=$bool):
    $block

with contextlib.suppress($caught):
    $block

with torch.set_grad_enabled($bool):
    $block

match $list:
    case [$int_name]:
        $block
    case [1, *_, $int_name] if $bool:
        $block
"""

# What happens to the state between two calls.
CHANGES = """
2| s.count = $small
2| s.flag = not s.flag
s.scale = 1.5
s.scale = 2
s.name = 'q'
s.items = [$small, $small]
s.items.append($small)
s.others = s.items
s.table['r'] = $small
s.table = {'q': $small, 'p': $small}
s.table = collections.defaultdict(int, s.table)
s.marks ^= {0, 1}
s.bonus = $small
State.bonus = $small
Counter.step = 2
Counter.extra = 1
Counter.double = 3
Counter.bump = lambda self, by=1: by
s.counter.__class__ = Countdown
s.counter.bump = abs
s.spare = s.counter
weigh.__defaults__ = ($small,)
globals().update(level=$small)
globals().update(abs=lambda value: value + 1)
s.activation = torch.neg
s.activation = lambda x: x + 1
s.buffer = data((3,), 'float64', 8, 'gaps')
s.buffer = s.layer.bias.detach()
s.layer.weight.data.neg_()
s.layer.register_forward_hook(lambda layer, inputs, result: result - 1)
s.layer.zero_grad()
s.stream = ticker(s)
s.callback = s.counter.bump
s.table = collections.OrderedDict(s.table)
s.count = True
s.layer.requires_grad_(not s.layer.bias.requires_grad)
"""

RULES = {name: productions(text) for name, text in EXPRESSIONS.items()} | {
    "simple": productions(SIMPLE_STATEMENTS),
    "compound": paragraphs(COMPOUND_STATEMENTS),
    "change": productions(CHANGES),
}

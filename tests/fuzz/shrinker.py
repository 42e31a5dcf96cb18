"""Makes a program smaller for as long as it keeps failing."""

import ast


def smaller_statements(node):
    """What could stand in its place, as lists of nodes."""
    if isinstance(node, ast.FunctionDef) and node.col_offset == 0:
        return
    yield []
    for part in [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]:
        for name in ("body", "orelse", "finalbody"):
            if block := getattr(part, name, None):
                yield block


def smaller_expressions(node):
    if isinstance(node, ast.keyword):
        yield []
        return
    for child in ast.iter_child_nodes(node):
        is_method = isinstance(node, ast.Call) and child is node.func
        if is_method and isinstance(child, ast.Attribute):
            yield [child.value]
        elif isinstance(child, ast.expr) and not is_method:
            yield [child]
    if isinstance(node, ast.Tuple):
        for index in reversed(range(len(node.elts))):
            yield [ast.Tuple(node.elts[:index] + node.elts[index + 1 :], node.ctx)]
    if not isinstance(node, (ast.Constant, ast.Name)):
        yield [ast.Constant(1)]
        yield [ast.Name("x", ast.Load())]


def places(node, kinds):
    """The nodes of these kinds, each before its children and later ones first."""
    for field, value in reversed(list(ast.iter_fields(node))):
        for child in reversed(value) if isinstance(value, list) else [value]:
            if isinstance(child, kinds) and field != "func":
                yield node, field, child
            if isinstance(child, ast.AST):
                yield from places(child, kinds)


def variant(tree, parent, field, child, replacement):
    before = getattr(parent, field)
    if isinstance(before, list):
        index = before.index(child)
        after = before[:index] + replacement + before[index + 1 :]
        setattr(parent, field, after or ([ast.Pass()] if field == "body" else []))
    else:
        setattr(parent, field, *replacement)
    text = ast.unparse(tree)
    setattr(parent, field, before)
    return text


def sweep(source, fails, kinds, smaller):
    position = 0
    tree = ast.parse(source)
    while position < len(found := list(places(tree, kinds))):
        texts = (variant(tree, *found[position], each) for each in smaller(found[position][2]))
        if text := next((each for each in texts if len(each) < len(source) and fails(each)), None):
            source, tree = text, ast.parse(text)
        else:
            position += 1
    return source


def shrink(source, fails):
    """`fails(source)` must be false of text that is no program."""
    source, before = ast.unparse(ast.parse(source)), None
    while source != before:
        before = source
        source = sweep(source, fails, ast.stmt, smaller_statements)
        source = sweep(source, fails, (ast.expr, ast.keyword), smaller_expressions)
    return source

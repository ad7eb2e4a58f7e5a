"""The `--other-args` grammar: clauses split by `|`, each a path of keys and then a value."""

import ast
import re
from typing import Any

from ssl_toolbox.core.errors import ConfigError, suggest

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_OPENS_A_VALUE = ("[", "(", "{", "'", '"', "dict(")
# A quote protects bars only where it opens a token, so that the apostrophe in bob's/photos is plain text.
_CLAUSE = re.compile(r"""(?:(?<![^\s\[({,:=])(?:'[^']*'|"[^"]*")|[^|])+""")


def apply_overrides(cfg: dict[str, Any], overrides: str) -> list[tuple[str, ...]]:
    """Applies each clause in order, and returns the path that each one set.

    A key that is absent is created: whether anything takes it is for the component's own check to say.
    """
    return [_apply(cfg, clause) for clause in clauses_of(overrides)]


def clauses_of(overrides: str) -> list[str]:
    return [clause.strip() for clause in _CLAUSE.findall(overrides) if clause.strip()]


def parse_value(text: str) -> Any:
    """An int, a float, a boolean, None or a Python literal; anything else is text."""
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if not text.startswith(_OPENS_A_VALUE):
        return text
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        raise ConfigError(
            f"cannot read the value {text} as a list, a dict or quoted text. Check its brackets and quotes.",
            "--other-args",
        ) from None


def _literal(node: ast.expr) -> Any:
    """`ast.literal_eval`, and also `dict(a=1)` and bare words, as configs and shells write them."""
    match node:
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.List(elts=items):
            return [_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_literal(item) for item in items)
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_literal(key): _literal(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords) if all(word.arg for word in keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
    return ast.literal_eval(node)


def _apply(cfg: dict[str, Any], clause: str) -> tuple[str, ...]:
    node: Any = cfg
    path: tuple[str, ...] = ()
    rest = clause
    while True:
        token, *remainder = rest.split(maxsplit=1)
        if not remainder or "=" in token or "." in token:
            raise ConfigError(
                f"'{clause}' should be keys and then a value, with spaces between: 'train total_steps 100'.",
                "--other-args",
            )
        key, rest, path = _key_in(node, token, path), remainder[0], (*path, token)
        child = node[key] if isinstance(node, list) else node.get(key)
        if child is None and re.match(r"-?[0-9]+\s+[A-Za-z_]\w*\s+\S", rest):
            problem = f"the config has no list '{' '.join(path)}' to index. Give the whole list, or quote the text."
            raise ConfigError(problem, "--other-args")
        if not _leads_deeper(child, rest):
            if isinstance(child, dict) and rest in child:
                raise ConfigError(f"'{clause}' names a key but gives it no value.", "--other-args")
            node[key] = parse_value(rest)
            return path
        if node is cfg and key not in cfg:
            raise ConfigError(f"the config has no section '{token}'. {suggest(token, cfg)}", "--other-args")
        if isinstance(child, tuple):
            child = list(child)
        node[key] = child = {} if child is None else child
        node = child


def _key_in(node: Any, token: str, path: tuple[str, ...]) -> Any:
    if not isinstance(node, list):
        return token
    if re.fullmatch(r"-?[0-9]{1,9}", token) and -len(node) <= int(token) < len(node):
        return int(token)
    raise ConfigError(
        f"'{' '.join(path)}' is a list of {len(node)}, so '{token}' should be a position in it, counting from 0.",
        "--other-args",
    )


def _leads_deeper(child: Any, rest: str) -> bool:
    """Whether `rest` begins with another key, rather than being the value."""
    following = rest.split()
    if len(following) < 2 or rest.startswith(_OPENS_A_VALUE):
        return False
    return isinstance(child, dict | list | tuple) or (child is None and following[0].isidentifier())

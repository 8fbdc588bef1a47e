"""IPython's `%%jit`, which compiles the hot loops and hot functions of one cell.

An ordinary cell magic would have to run the cell itself, and so imitate IPython's display,
tracebacks and `await`. Instead IPython runs the cell as usual, and we step in three times:

1. The line `%%jit` becomes the statement `"%%jit"`, which keeps the line numbers.
2. In the syntax tree, that statement is removed and every other node is marked.
3. Whatever the shell compiles from a marked node is instrumented.
"""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from tracejit.hidden_frames import calls_unseen
from tracejit.launch import automatic
from tracejit.launch.instrumenting import instrument

_MAGIC, _MARK = "%%jit", "compiled_by_tracejit"


class _QuoteMagic:
    #: IPython then leaves this out when it judges whether a cell typed at a terminal is complete.
    has_side_effects = True

    def __call__(self, lines: list[str]) -> list[str]:
        is_ours = bool(lines) and lines[0].partition("#")[0].strip() == _MAGIC
        return [f'"{_MAGIC}"\n', *lines[1:]] if is_ours else lines


class _MarkNodes(ast.NodeTransformer):
    def visit_Module(self, module: ast.Module) -> ast.Module:
        match module.body:
            case [ast.Expr(ast.Constant(str(first))), *rest] if first == _MAGIC:
                module.body = rest
                for node in ast.walk(module):
                    setattr(node, _MARK, True)
        return module


class _InstrumentingCompiler:
    """A mixin for the class of the shell's compiler, which differs from one kernel to another."""

    @calls_unseen("super")
    def __call__(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        code = super().__call__(source, *args, **kwargs)  # type: ignore[misc]
        is_marked = isinstance(source, ast.AST) and any(hasattr(x, _MARK) for x in ast.walk(source))
        return instrument(code) if is_marked and type(code) is CodeType else code


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext tracejit` calls."""
    unload_ipython_extension(shell)
    automatic.select()
    compiler = type(shell.compile)
    shell.compile.__class__ = type(compiler.__name__, (_InstrumentingCompiler, compiler), {})
    shell.input_transformers_cleanup.append(_QuoteMagic())
    shell.ast_transformers.insert(0, _MarkNodes())

    def jit(line: str, cell: str) -> Any:
        """Compile the hot loops and hot functions of this cell. It takes no options."""
        if line.strip():
            from IPython.core.error import UsageError

            raise UsageError(f"{_MAGIC} takes no options, but was given {line.strip()!r}")
        return _run(shell, cell)

    shell.register_magic_function(jit, "cell", "jit")


def unload_ipython_extension(shell: Any) -> None:
    """What `%unload_ext tracejit` calls. Functions that are already defined stay compiled."""
    if isinstance(shell.compile, _InstrumentingCompiler):
        shell.compile.__class__ = type(shell.compile).__bases__[1]
    for steps in (shell.input_transformers_cleanup, shell.ast_transformers):
        steps[:] = [x for x in steps if not isinstance(x, _QuoteMagic | _MarkNodes)]
    shell.magics_manager.magics["cell"].pop("jit", None)


def _run(shell: Any, cell: str) -> Any:
    """Run a cell for `run_cell_magic`, and return the value of its last expression."""
    source = shell.transform_cell(f"{_MAGIC}\n{cell}")
    file = shell.compile.cache(source)
    module = shell.transform_ast(shell.compile.ast_parse(source, file))
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    scopes = shell.user_global_ns, shell.user_ns
    exec(shell.compile(module, file, "exec"), *scopes)
    return last and eval(shell.compile(ast.Expression(last.value), file, "eval"), *scopes)

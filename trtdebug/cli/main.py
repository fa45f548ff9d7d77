"""The `trtdebug` command group, and the one place where an exception becomes an exit code."""

from __future__ import annotations

import importlib
import os
import sys
from contextlib import suppress
from typing import Sequence

import click

from trtdebug import __version__, progress
from trtdebug.cli.output import fail
from trtdebug.errors import InputError, Interrupted, SetupError, TrtdebugError
from trtdebug.render.progress import show_progress

COMMANDS = (
    "compare",
    "diagnose",
    "capture",
    "dump",
    "diff",
    "show",
    "build",
    "run",
    "fix",
    "reduce",
    "convert",
    "inspect",
    "validate",
    "doctor",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"trtdebug.cli.{cmd_name}").command if cmd_name in COMMANDS else None


@click.group(
    cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="trtdebug")
@click.pass_context
def cli(context: click.Context) -> None:
    """Find out why a model gives wrong answers under TensorRT.

    \b
    Is the engine right?       trtdebug compare model.onnx image.jpg
    Is my application right?   trtdebug diagnose model.onnx image.jpg --app-input dump.npy

    Exit codes: 0 pass, 1 a fault was found, 2 bad usage or an unreadable file, 3 the environment or the
    build failed, 4 a bug in trtdebug.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
        context.exit(InputError.exit_code)


def execute(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    own = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    name = own[0] if own and own[0] in COMMANDS else ""
    progress.display = show_progress
    try:
        return cli.main(list(arguments), prog_name="trtdebug", standalone_mode=False, obj=arguments) or 0
    except click.Abort:
        return Interrupted.exit_code
    except click.ClickException as error:
        problem: TrtdebugError = InputError(
            error.format_message(), f"see: trtdebug {name} --help".replace("  ", " ")
        )
    except TrtdebugError as error:
        problem = error
    except OSError as error:  # a full disk or a missing permission, outside the files that we name ourselves
        problem = SetupError(str(error))
    except MemoryError:
        problem = SetupError("out of memory", "use a smaller batch or input, or cut the graph with --output")
    except Exception as error:
        import traceback

        traceback.print_exc()
        problem = TrtdebugError(f"a bug in trtdebug: {error!r}", "please report it, with the text above")
    return fail(name, problem, as_json="--json" in own)


def main() -> None:
    if sys.argv[1:2] != ["capture"]:  # whose application must keep its environment
        # NumPy's threads would only spin, on cores that ONNX Runtime and TensorRT need.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    code = execute(sys.argv[1:])
    with suppress(OSError):  # a closed pipe
        sys.stdout.flush()
        sys.stderr.flush()
    # Every file is closed by now. Unloading CUDA and ONNX Runtime is slow, and can abort the process.
    os._exit(code)

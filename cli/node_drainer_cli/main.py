"""The node-drainer command. Heavy imports wait until a command needs them, to keep --help quick."""

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def root() -> None:
    """Drains EKS nodes before their Auto Scaling group terminates them."""


@app.command()
def demo() -> None:
    """Deploy into a local sandbox and roll three nodes. Needs no AWS account."""
    from rich.console import Console

    from node_drainer_sandbox.demo import demo

    raise typer.Exit(0 if demo(Console(highlight=False)) else 1)


def main() -> None:
    app()

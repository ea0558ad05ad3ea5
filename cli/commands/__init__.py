"""One module per group of commands; each exposes a Typer app named `commands`."""

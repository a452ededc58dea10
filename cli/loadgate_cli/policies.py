"""`loadgate policy` prints the presets and the JSON Schema, and converts crane-scheduler's policies."""

import sys
from typing import Annotated

import typer

from loadgate_cli.options import Output, preset_names
from loadgate_policies.errors import BadInput, printable

app = typer.Typer(no_args_is_help=True, help="List and print presets, print the schema, convert a policy.")


@app.command("list")
def list_presets(output: Output = "table") -> None:
    """List the presets."""
    from loadgate_cli.screens.parts import console, print_json, table
    from loadgate_policies.policy.loading import PRESETS, preset_text

    presets = {name: preset_text(name).partition("\n")[0].removeprefix("# ") for name in PRESETS}
    if output == "json":
        print_json([{"name": name, "description": text} for name, text in presets.items()])
        return
    rows = table("NAME", "DESCRIPTION")
    for row in presets.items():
        rows.add_row(*row)
    console().print(rows)


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="A preset's name, or a policy file.", autocompletion=preset_names)],
) -> None:
    """Print a preset, or a file with its preset merged in."""
    from loadgate_policies.policy.documents import as_yaml
    from loadgate_policies.policy.loading import PRESETS, load_policy, preset_text

    print(preset_text(name) if name in PRESETS else as_yaml(load_policy(name).values), end="")


@app.command()
def schema() -> None:
    """Print the policy's JSON Schema, for editors."""
    from loadgate_cli.screens.parts import print_json
    from loadgate_policies.policy.schema import Policy, with_presets

    print_json(
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            **with_presets(Policy.model_json_schema(), preset_names()),
        }
    )


@app.command()
def convert(file: Annotated[str, typer.Argument(help="A DynamicSchedulerPolicy file.")]) -> None:
    """Print loadgate's equivalent of a crane-scheduler policy."""
    import yaml

    from loadgate_policies.policy.loading import load_policy

    loaded = load_policy(file)
    if not loaded.translated:
        raise BadInput(f"{file} is already a loadgate policy; use it as it is")
    for note in loaded.notes:
        print(f"note: {printable(note)}", file=sys.stderr)
    print(yaml.safe_dump(loaded.values, sort_keys=False), end="")

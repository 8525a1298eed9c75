"""The command that checks whether a machine is set up to run kernels."""

from typing import Annotated

import typer

from kernelgate.cli.options import Device, DeviceName, Json

app = typer.Typer()


@app.command()
def doctor(
    device: Device = DeviceName.auto,
    host: Annotated[
        bool, typer.Option("--host", help="Check only what is needed to start the container.")
    ] = False,
    json: Json = None,
) -> None:
    """Say what this machine lacks, and how to fix it."""
    from kernelgate.cli.output import command_output, exit_code_of

    with command_output(json) as out:
        from kernelgate.doctor.checkup import examine
        from kernelgate.doctor.text import checkup_text

        checkup = examine(device.value, as_host=host)
        print(checkup_text(checkup))
        out.code, out.json_text = exit_code_of(checkup), checkup.model_dump_json(indent=2)

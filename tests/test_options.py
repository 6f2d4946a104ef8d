"""An option's one declaration serves the command line, edgeport.toml and Python."""

import subprocess
import sys
from typing import get_args

import pytest
from typer.main import get_command

from edgeport.cli import app
from edgeport.errors import UsageError
from edgeport.options import DECLARATIONS, Command, Options, choices_of, flag_of, options_of


@pytest.mark.parametrize("command", get_args(Command))
def test_a_command_has_its_flags_and_their_defaults_are_those_of_python(command):
    parameters = {parameter.name: parameter for parameter in get_command(app).commands[command].params}
    assert all(flag_of(name) in parameters[name].opts for name in options_of(command))
    assert Options.parse(command, {name: parameters[name].default for name in options_of(command)}) == Options()


@pytest.mark.parametrize("name", [name for name in DECLARATIONS if choices_of(name)])
def test_a_wrong_choice_is_refused_with_the_right_ones(name):
    with pytest.raises(UsageError, match=f"{flag_of(name)} cannot be 'other'.*{choices_of(name)[0]}"):
        Options.parse("convert", {name: "other"})


def test_a_command_refuses_the_options_of_another():
    with pytest.raises(TypeError, match="calib"):
        Options.parse("compile", {"calib": "pictures"})


def test_the_declarations_load_without_numpy():
    subprocess.run([sys.executable, "-c", "import edgeport.cli, sys; sys.exit('numpy' in sys.modules)"], check=True)

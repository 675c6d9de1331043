"""`marsrank consume`."""

from marsrank.cli.groups import Commands

COMMANDS: Commands = {}

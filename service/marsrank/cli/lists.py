"""`marsrank recommend`."""

from marsrank.cli.groups import Commands

COMMANDS: Commands = {}

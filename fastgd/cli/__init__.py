"""The `fastgd` command."""

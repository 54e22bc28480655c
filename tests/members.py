"""The registered members of a family, for tables that must have a case for each."""


def members(family):
    """Those that are defined beside the family, which leaves out a file format's stand-ins."""
    package = ".".join(family.__module__.split(".")[:2])
    return {kind for kind in family.members.values() if kind.__module__.startswith(package)}

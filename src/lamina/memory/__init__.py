"""Workspaces: memory that belongs to a thread and is used again on every pass of a loop."""

from lamina.memory.counters import allocation_count, reserved_bytes
from lamina.memory.scopes import Workspace, detach, no_workspace, workspace, workspace_of

__all__ = [
    "Workspace",
    "allocation_count",
    "detach",
    "no_workspace",
    "reserved_bytes",
    "workspace",
    "workspace_of",
]

"""Finding a published model's files: in a folder, in the hub's cache, or on the hub."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from lamina.errors import ConfigError, FormatError
from lamina.extras import require
from lamina.formats.hub_names import hub_name

Source = str | os.PathLike[str]
"""A folder, or a name on the hub."""

CONFIG = "config.json"


class Files:
    """A model's files by name. This class has only those that it is given.

    Attributes:
        label: What messages call the model.
        settings: The small files that have been read. A model keeps them, to be exported.
    """

    def __init__(self, label: str, settings: Mapping[str, bytes] | None = None) -> None:
        self.label, self.settings = label, dict(settings or {})

    def __str__(self) -> str:
        return self.label

    def find(self, name: str) -> Path | None:
        """Where the file is, if the model has it."""
        if Path(name).anchor or ".." in Path(name).parts:
            raise FormatError(f"{self} names the file {name!r}, which is outside its folder.")
        return self._locate(name)

    def read(self, name: str) -> bytes | None:
        """The content of a small file, if the model has it."""
        if name not in self.settings and (path := self.find(name)):
            self.settings[name] = path.read_bytes()
        return self.settings.get(name)

    def _locate(self, name: str) -> Path | None:
        return None


class Folder(Files):
    def _locate(self, name: str) -> Path | None:
        path = Path(self.label, name)
        return path if path.is_file() else None


class Repository(Files):
    """A model on the hub. What the cache knows is used as it is, with no request.

    Only a `revision` that is a branch or a tag is looked up again. All files come from one commit.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._cache = _cache() / f"models--{name.replace('/', '--')}"
        self._revision, self._unreachable = revision or "main", False
        if revision is None and (main := self._cache / "refs" / "main").is_file():
            self._revision = main.read_text("utf-8").strip()

    @property
    def _snapshot(self) -> Path:
        return self._cache / "snapshots" / self._revision

    def _locate(self, name: str) -> Path | None:
        if (path := self._snapshot / name).is_file():
            return path
        absent = self._cache / ".no_exist" / self._revision / name
        if self._unreachable or absent.is_file():
            return None
        found = self._download(name)
        if found and (snapshot := found.parents[name.count("/")]).parent.name == "snapshots":
            self._revision = snapshot.name
        elif not found and not self._unreachable and self._snapshot.is_dir():
            # The client notes this only if the server names the commit, which mirrors do not.
            with contextlib.suppress(OSError):
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return found

    def _download(self, name: str) -> Path | None:
        hub, errors = require("huggingface_hub", "hub"), require("huggingface_hub.errors", "hub")
        try:
            return Path(hub.hf_hub_download(self.label, name, revision=self._revision))
        except Exception as error:  # The client lets its transport's own errors through.
            cause = error.__cause__ or error
            responses = (getattr(one, "response", None) for one in (error, cause))
            status = next((one.status_code for one in responses if one is not None), None)
            if isinstance(error, errors.GatedRepoError):
                problem = (
                    "is gated. Accept its terms on its page of the Hugging Face hub, then set "
                    "HF_TOKEN or run `hf auth login`"
                )
            elif isinstance(error, errors.RevisionNotFoundError):
                problem = f"has no revision {self._revision!r}"
            elif name == CONFIG and status in (401, 403, 404):
                problem = (
                    f"is not a folder, and the Hugging Face hub has no {CONFIG} for it at revision "
                    f"{self._revision!r}. Check the name or, for a private model, set HF_TOKEN"
                )
            elif status == 404:
                return None
            elif isinstance(error, errors.LocalEntryNotFoundError) and self._is_complete(name):
                self._unreachable = True
                return None
            else:
                reason = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
                problem = (
                    f"is not a folder, and its {name} could not be fetched from the Hugging Face "
                    f"hub ({reason:.200}). Check the connection, or give a folder"
                )
            raise FormatError(f"{self} {problem}.") from error

    def _is_complete(self, wanted: str) -> bool:
        """Weights are fetched last, so a cache that has them has all the settings that exist."""
        return not wanted.startswith("model-") and any(self._snapshot.glob("*.safetensors"))


def files_of(source: Source, revision: str | None) -> Files:
    """The folder, or else the model with this name on the hub."""
    if (folder := Path(source).expanduser()).is_dir():
        if revision is not None:
            raise ConfigError(f"revision applies to a name on the hub, and {source} is a folder.")
        return Folder(str(folder))
    if name := hub_name(source):
        return Repository(name, revision)
    raise FormatError(
        f"{source} is neither a folder nor a name on the hub, such as 'timm/resnet18.a1_in1k'."
    )


def _cache() -> Path:
    """Where the hub's client keeps models. Importing it takes longer than opening one."""
    home = (
        os.environ.get("HF_HOME") or f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/huggingface"
    )
    chosen = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(os.path.expandvars(chosen or f"{home}/hub")).expanduser()

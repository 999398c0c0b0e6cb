"""The package mirrors that the user has told pip about."""

import configparser
import os
import sys
from pathlib import Path

_UV_NAME_OF_PIP_SETTING = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}


def pip_settings() -> dict[str, str]:
    """pip's mirror settings under uv's names, because uv reads none of them."""
    shared = [Path(path) for path in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    personal = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"))
    folders = [*(path / "pip" for path in shared), Path("/etc"), Path.home() / ".pip", personal / "pip"]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    config = configparser.RawConfigParser(strict=False)
    if chosen != os.devnull:
        try:
            config.read([*files, chosen], encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            config.clear()

    def setting(name: str) -> list[str]:
        spellings = (name.replace("-", "_"), name)
        found = [config.get(part, key, fallback="") for part in ("install", "global") for key in spellings]
        return next(filter(None, [os.environ.get(f"PIP_{spellings[0].upper()}"), *found]), "").split()

    values = {name: setting(name) for name in _UV_NAME_OF_PIP_SETTING}
    # pip skips a folder of wheels that is not there; uv would stop.
    links = [link if "://" in link else str(Path(link).absolute()) for link in values["find-links"]]
    values["find-links"] = [",".join(link for link in links if "://" in link or Path(link).exists())]
    settings = {uv_name: " ".join(values[name]) for name, uv_name in _UV_NAME_OF_PIP_SETTING.items()}
    settings["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip's rule; every version is pinned
    return {name: value for name, value in settings.items() if value}

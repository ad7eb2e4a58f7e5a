"""Where we keep what can be made again."""

import os
from pathlib import Path

import platformdirs

CACHE_VARIABLE = "SSL_TOOLBOX_CACHE"


def cache_folder() -> Path:
    folder = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("ssl_toolbox", appauthor=False)
    return Path(folder).expanduser()

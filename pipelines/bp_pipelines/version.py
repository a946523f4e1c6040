"""The build id, which tells two commits of one version apart."""

import hashlib
from functools import cache
from pathlib import Path

from bp.version import __version__, core_digest, digest_of

_PACKAGE = Path(__file__).parent
# An install has the configs inside the package, and a checkout has them at its top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


@cache
def build() -> str:
    """It covers every file that can change a result: the code of both packages, and the packaged configs."""
    digests = core_digest(), digest_of(_PACKAGE.rglob("*.py"), _PACKAGE), digest_of(CONF.rglob("*.yaml"), CONF)
    return f"{__version__}+{hashlib.sha256(''.join(digests).encode()).hexdigest()[:10]}"

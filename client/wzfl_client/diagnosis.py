"""Telling a link that can never work from one that is down for now.

gRPC reports both as UNAVAILABLE, so the cause has to be read from its text. A text that is not
known here counts as a passing fault.
"""

import re
from collections.abc import Callable

_HANDSHAKE_FAULTS = {
    "Hostname Verification|not in peer certificate": (
        "the server's certificate is not for this host: dial a name that it holds, "
        "or add this one with `wzfl provision --host`"
    ),
    "certificate has expired": "the server's certificate has expired: `wzfl provision --renew`",
    "not yet valid": "the server's certificate is not valid yet: check this machine's clock",
    "certificate purpose": "the peer is not the run's server: it shows a site's certificate",
    "CERTIFICATE_VERIFY_FAILED": (
        "the server's certificate is from a foreign CA: these credentials belong to another "
        "run, or a proxy is opening the TLS link"
    ),
    "WRONG_VERSION_NUMBER": (
        "the server does not speak TLS: start it with --credentials, and check the port"
    ),
}
_SAW_CERTIFICATE = "CERTIFICATE_VERIFY_FAILED|Hostname Verification|not in peer certificate"
_HUNG_UP = "Socket closed|Connection reset|Broken pipe|End of TCP stream"


def lasting_cause(failure: str, has_credentials: bool, probe: Callable[[], str]) -> str | None:
    """What is wrong for good, if anything. `probe` tries TLS and says how that failed."""
    for pattern, cause in _HANDSHAKE_FAULTS.items():
        if re.search(pattern, failure):
            return cause
    # A TLS server hangs up without a word on plaintext and on a certificate that it does not
    # trust. So does a port forwarder with nothing behind it, but that has no certificate to show.
    hung_up = re.search(f"failed to connect.*({_HUNG_UP})", failure) and "andshake" not in failure
    if not (hung_up and re.search(_SAW_CERTIFICATE, probe())):
        return None
    if has_credentials:
        return (
            "the server does not trust this site's certificate: it is from a foreign CA, "
            "or from one that was revoked or never added with `wzfl provision --site-ca`"
        )
    return "the server requires TLS and a certificate: give this site's folder as credentials"

"""Words a failed HTTP request. A library's own message may hold a secret, such as the URL."""

import os
import socket
import ssl


def network_cause(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        match cause:
            case ssl.SSLCertVerificationError():
                return "its certificate is not trusted; add its authority to the system's"
            case ssl.SSLError():
                return "no TLS connection could be made; check its url"
            case socket.gaierror():
                return "its host was not found; check its url and the network"
            case OSError(errno=int(number)):
                return f"it could not be reached ({os.strerror(number)}); check its url"
            case BaseExceptionGroup():
                cause = cause.exceptions[0]
            case _:
                cause = cause.__cause__ or cause.__context__
    return f"the request failed ({type(error).__name__}); check its url and any proxy"

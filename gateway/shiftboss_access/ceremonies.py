"""WebAuthn's two ceremonies: registration and authentication.

The `webauthn` library is heavy, so each function imports it when called.
"""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from shiftboss_access.origins import host_of
from shiftboss_access.passkey_store import PasskeyRow
from shiftboss_common.errors import PermissionDenied
from shiftboss_common.text.plain import one_line

if TYPE_CHECKING:
    from webauthn.helpers.structs import PublicKeyCredentialDescriptor

LIFETIME = timedelta(minutes=5)
_TIMEOUT_MS = LIFETIME // timedelta(milliseconds=1)
_MAX_RESPONSE_CHARACTERS = 64 << 10


def refusal(cause: str) -> PermissionDenied:
    return PermissionDenied(
        f"The passkey's answer was refused, and nothing changed: {cause}. Confirm the change"
        " again, in the dashboard.",
        reason="ASSERTION_REFUSED",
    )


def creation_options(challenge: bytes, origin: str, enrolled: Sequence[PasskeyRow]) -> str:
    import webauthn
    from webauthn.helpers import structs

    # The library picks a random user id. With a fixed id, an authenticator would overwrite the
    # passkey of another Shiftboss on localhost.
    options = webauthn.generate_registration_options(
        rp_id=host_of(origin),
        rp_name="Shiftboss",
        user_name="Shiftboss",
        challenge=challenge,
        timeout=_TIMEOUT_MS,
        exclude_credentials=_descriptors(enrolled),
        authenticator_selection=structs.AuthenticatorSelectionCriteria(
            resident_key=structs.ResidentKeyRequirement.PREFERRED,
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        ),
    )
    return webauthn.options_to_json(options)


def request_options(challenge: bytes, origin: str, enrolled: Sequence[PasskeyRow]) -> str:
    import webauthn
    from webauthn.helpers import structs

    # Require user verification (a PIN or biometrics), not just presence: people touch a blinking
    # security key without knowing which program asked.
    options = webauthn.generate_authentication_options(
        rp_id=host_of(origin),
        challenge=challenge,
        timeout=_TIMEOUT_MS,
        allow_credentials=_descriptors(enrolled),
        user_verification=structs.UserVerificationRequirement.REQUIRED,
    )
    return webauthn.options_to_json(options)


def unverified_claims(response: str, *, enrolling: bool = False) -> tuple[bytes, bytes]:
    """Return the challenge and the credential id in an authenticator's response, unverified."""
    from webauthn import helpers

    if not response:
        raise refusal("the request holds none")
    if len(response) > _MAX_RESPONSE_CHARACTERS:
        raise refusal(f"it is longer than {_MAX_RESPONSE_CHARACTERS:,} characters")
    with _translate_errors():
        credential = (
            helpers.parse_registration_credential_json(response)
            if enrolling
            else helpers.parse_authentication_credential_json(response)
        )
        client_data = helpers.parse_client_data_json(credential.response.client_data_json)
        return client_data.challenge, credential.raw_id


def verify_creation(response: str, challenge: bytes, origin: str) -> tuple[bytes, bytes, int]:
    """Verify a registration, and return the credential's id, public key and sign count."""
    import webauthn

    with _translate_errors():
        made = webauthn.verify_registration_response(
            credential=response,
            expected_challenge=challenge,
            expected_rp_id=host_of(origin),
            expected_origin=origin,
            require_user_verification=True,
        )
    return made.credential_id, made.credential_public_key, made.sign_count


def verify_assertion(response: str, challenge: bytes, origin: str, passkey: PasskeyRow) -> int:
    """Verify an assertion, and return the passkey's new sign count."""
    import webauthn

    with _translate_errors():
        return webauthn.verify_authentication_response(
            credential=response,
            expected_challenge=challenge,
            expected_rp_id=passkey.host,
            expected_origin=origin,
            credential_public_key=passkey.public_key,
            credential_current_sign_count=passkey.sign_count,
            require_user_verification=True,
        ).new_sign_count


def _descriptors(passkeys: Sequence[PasskeyRow]) -> "list[PublicKeyCredentialDescriptor]":
    from webauthn.helpers.structs import PublicKeyCredentialDescriptor

    return [PublicKeyCredentialDescriptor(id=passkey.credential_id) for passkey in passkeys]


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    from webauthn.helpers.exceptions import WebAuthnException

    try:
        yield
    except WebAuthnException as error:
        cause = one_line(str(error), 200).rstrip(".")
        raise refusal(f"it does not pass the check ({cause})") from None
    except Exception:  # On malformed input, the library raises its parsers' own errors.
        raise refusal("it is malformed") from None

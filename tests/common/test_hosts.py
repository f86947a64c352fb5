"""How allowed hosts are written and matched."""

import pytest

from shiftboss_common.contracts import hosts
from shiftboss_common.errors import InvalidArgument


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("Example.COM.", "example.com"),
        ("*.example.com:8443", "*.example.com:8443"),
        ("my_db:05432", "my_db:5432"),
        ("192.0.2.7", "192.0.2.7"),
        ("2001:DB8:0::1", "[2001:db8::1]"),
        ("[::ffff:127.0.0.1]:80", "127.0.0.1:80"),
    ],
)
def test_a_host_has_one_normal_form(text, normal):
    assert str(hosts.parse(text)) == normal
    assert hosts.parse(normal) == hosts.parse(text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("https://pypi.example/simple", "give only its host, as in pypi.example."),
        ("localhost", "add the port, as in localhost:5432."),
        ("127.0.0.9", "add the port"),
        ("0.0.0.0", "add the port"),
        ("::1", "add the port, as in [::1]:5432."),
        ("bücher.example", "xn--"),
        *(
            (text, "is not a host")
            for text in (
                *("", "*", "*.", "a.*.b", "*a.b", "a..b", "-a.b", "a b", "a\n", "a/b", "u@a"),
                *("a:0", "a:65536", "a:", "a:x", "[a]", "[192.0.2.7]", "[fe80::1%\x1b]"),
                *("2130706433", "0x7f.1", "127.1", "010.0.0.1", "*.0.0.1", "a" * 64, "a." * 130),
            )
        ),
    ],
)
def test_what_is_no_host_is_refused_with_advice(text, advice):
    with pytest.raises(InvalidArgument) as error:
        hosts.parse(text)

    assert advice in str(error.value)
    assert str(error.value).isprintable()


@pytest.mark.parametrize(
    ("allowed", "host", "covered"),
    [
        ("example.com", "example.com:22", True),
        ("example.com", "www.example.com", False),
        ("example.com:443", "example.com:80", False),
        ("example.com:443", "example.com", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "badexample.com", False),
        ("localhost:5432", "127.0.0.1:5432", True),
        ("127.0.0.1:5432", "[::1]:5432", True),
        ("localhost:5432", "localhost:5433", False),
        ("localhost:5432", "127.0.0.2:5432", False),
        ("localhost", "localhost:5432", False),
        ("a b", "a b", False),
    ],
)
def test_a_host_covers_only_what_it_names(allowed, host, covered):
    assert hosts.is_covered(host, [allowed]) == covered


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("https://user:word@API.example.com/v1", "api.example.com"),
        ("https://example.com:8443", "example.com:8443"),
        ("http://localhost/v1", "localhost:80"),
        ("http://[::1]:11434", "[::1]:11434"),
        ("https://192.0.2.7", "192.0.2.7:443"),
        ("https://*.example.com", ""),
        ("http://example.com:x", ""),
        ("example.com", ""),
    ],
)
def test_a_url_gives_the_host_to_allow(url, host):
    assert hosts.of_url(url) == host
